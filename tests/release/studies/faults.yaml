# Runs that format 1's release got wrong, each beside a look-alike that it got right.
name: Sound
base:
  model: {_target_: nets.Net, width: 5}
  task: {_target_: data.Weighted, path: table.csv, _files_: [path], metric: error}
  optimizer: adam
  optimizer.lr: 0.02
  train: {steps: 12, eval_every: 4, batch_size: 6}
variants:
  Eval mode: {model.arrives_in_eval: true}
  Eval mode without dropout: {model.arrives_in_eval: true, model.dropout: 0.0}
  Two rates: {optimizer: {_target_: nets.two_rates, lr: 0.1, bias_lr: 0.001}}
  Equal rates: {optimizer: {_target_: nets.two_rates, lr: 0.1, bias_lr: 0.1}}
  Short batch: {task.test_sizes: [10, 3]}
  Equal batches: {task.test_sizes: [3, 3, 3]}
  Leaked into: {task: {_target_: data.Cached, metric: error}}
  Leaking: {task: {_target_: data.Cached, blank: true, metric: error}}
seeds: 1
