name: DNC
base:
  model: dnc
  model.hidden_size: 8
  model.cells: 4
  model.word_size: 4
  optimizer: adam
  train: {steps: 12, eval_every: 4, batch_size: 6}
switches:
  M: {model.masking: true}
baselines:
  Exploding: {model: lstm, optimizer: sgd, optimizer.lr: 3.0e+38}
tasks:
  copy: {task: copy, task.max_length: 3}
probes:
  modes: {_target_: ablate.probes.read_modes}
seeds: 3
