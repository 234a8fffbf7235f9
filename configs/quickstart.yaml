# Four kinds of model on a real table and a generated one. Needs no network.
seed: 0
datasets:
  - {name: diabetes, source: sklearn}
  - {name: varying_noise, source: generated, rows: 1000}
splits: {kind: kfold, n: 5}
models:
  linear: {type: BayesianLinear}
  robust_glm: {type: BayesianGLM, family: student_t}
  ensemble: {type: DeepEnsemble}
