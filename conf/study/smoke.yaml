name: DNC
description: A few hundred steps of everything, to check that the pipeline works.

base:
  model: dnc
  optimizer: adam
  optimizer.lr: 5e-3
  train: {steps: 200, eval_every: 50}
switches:
  M: {model.masking: true}
  S: {model.sharpness: true}
  D: {model.deallocation: true}
design: factorial
baselines:
  LSTM: {model: lstm}

tasks:
  copy: {task: copy, task.min_length: 1, task.max_length: 3}
seeds: 2
