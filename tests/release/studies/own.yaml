name: Net
base:
  model: {_target_: nets.Net}
  task: {_target_: data.Weighted, path: table.csv, _files_: [path], metric: error}
  optimizer: {_target_: torch.optim.AdamW, lr: 0.02}
  schedule: cosine
  train: {steps: 12, eval_every: 4, batch_size: 6}
switches:
  W: {model.width: 8}
variants:
  NumPy state: {model: {_target_: nets.Scaled}}
baselines:
  Exploding: {optimizer: sgd, optimizer.lr: 1.0e+30}
probes:
  size: {_target_: nets.weight_norm}
seeds: 3
