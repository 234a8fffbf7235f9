# The ensemble beside other probabilistic regressors. Needs: pip install '.[peers]'
seed: 0
datasets:
  - {name: boston, source: uci}
  - {name: concrete, source: uci}
  - {name: energy, source: uci}
  - {name: kin8nm, source: uci}
  - {name: power, source: uci}
  - {name: wine, source: uci}
  - {name: yacht, source: uci}
splits: {kind: standard, n: 5}
time_limit: 900
models:
  ensemble: {type: DeepEnsemble}
  dropout: {type: MCDropout}
  ngboost: {type: NGBoost}
  catboost: {type: CatBoost}
  gp: {type: GaussianProcess, max_rows: 1000}
  bayesian_ridge: {import: sklearn.linear_model.BayesianRidge}
  neighbours:
    import: sklearn.neighbors.KNeighborsRegressor
    weights: distance
    tune: {n_neighbors: [3, 10, 30]}
