# The standard benchmark for predictive uncertainty, on its published splits.
seed: 0
datasets:
  - {name: boston, source: uci}
  - {name: concrete, source: uci}
  - {name: energy, source: uci}
  - {name: kin8nm, source: uci}
  - {name: naval, source: uci}
  - {name: power, source: uci}
  - {name: protein, source: uci}
  - {name: wine, source: uci}
  - {name: yacht, source: uci}
models:
  linear: {type: BayesianLinear}
  ensemble: {type: DeepEnsemble}
