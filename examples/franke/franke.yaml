name: DNC-NOB
description: >-
  DNC-NOB of the study babi_task1, with the model, loss and optimiser as in the code of Franke,
  Niehues and Waibel (2018).

base:
  model:
    _target_: franke.TheirDNC
    hidden_size: 64
    cells: 128
    word_size: 32
    read_heads: 2
    controller_norm: true
    plain_xavier: true
    interface_norm: true
    content_only: true
    bypass_dropout: 0.2
  optimizer: {_target_: franke.TheirRMSprop, lr: 1.0e-4}
  train: {steps: 4000, batch_size: 32, eval_every: 100, clip_norm: 1.0e+9} # the optimiser clips

tasks:
  babi:
    task:
      _target_: franke.TheirBabi
      path: null
      tasks: [1]
      embedding_size: null
      think_steps: 0
      validation_fraction: 0.1
      metric: error
      direction: min
      threshold: 5.0
seeds: 5
