"""Tools over any model: comparing, stacking, conformal intervals and inverse prediction."""
