defaults:
  - model: mlp
  - optimizer: adam
  - _self_

seed: 42
steps: 12
eval_every: 4
