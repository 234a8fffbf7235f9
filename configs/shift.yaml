# Does uncertainty grow where there are no data? Gap splits hold out the middle third of each
# feature in turn, and tail splits its top tenth.
seed: 0
datasets:
  - {name: boston gap, source: uci, table: boston, splits: {kind: gap}}
  - {name: concrete gap, source: uci, table: concrete, splits: {kind: gap}}
  - {name: energy gap, source: uci, table: energy, splits: {kind: gap}}
  - {name: yacht gap, source: uci, table: yacht, splits: {kind: gap}}
  - {name: concrete tail, source: uci, table: concrete, splits: {kind: tail}}
  - {name: yacht tail, source: uci, table: yacht, splits: {kind: tail}}
models:
  ensemble: {type: DeepEnsemble}
  gp: {type: GaussianProcess}
