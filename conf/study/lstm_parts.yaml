# Which parts of an LSTM let it keep a cue? See docs/research/lstm.md.
name: LSTM
description: >-
  One part of a peephole LSTM is changed at a time, as by Greff and others in "LSTM: A Search Space
  Odyssey", and each variant has its own learning rate. Their tasks were speech, handwriting and
  music. Here a 4-bit cue must be recalled after a lag filled with distractors.

base:
  model: switched_lstm
  optimizer: adam
  train.steps: 3000
  train.eval_every: 50

switches:
  NIG: {model.input_gate: false}
  NFG: {model.forget_gate: false}
  NOG: {model.output_gate: false}
  NIAF: {model.input_activation: false}
  NOAF: {model.output_activation: false}
  NP: {model.peepholes: false}
  CIFG: {model.coupled: true}
design: add_one

baselines:
  RNN: {model: rnn}

tasks:
  lag_10: {task: delayed_cue, task.lag: 10}
  lag_20: {task: delayed_cue, task.lag: 20}

tune:
  optimizer.lr: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
  by: train_loss
seeds: 10
within: 1.25

probes:
  gradients:
    _target_: ablate.probes.gradient_by_lag
    display:
      title: The gradient against the lag
      about: >-
        How strongly the answer depends on the input some steps back. The cue is the rightmost
        point. A straight line is exponential decay or growth.
      x_label: steps back
      y_label: norm of the gradient
      log_y: true

labels:
  variants:
    LSTM +NIG: No input gate
    LSTM +NFG: No forget gate
    LSTM +NOG: No output gate
    LSTM +NIAF: No input activation
    LSTM +NOAF: No output activation
    LSTM +NP: No peepholes
    LSTM +CIFG: Coupled gates
  switches:
    NIG: No input gate
    NFG: No forget gate
    NOG: No output gate
    NIAF: No input activation
    NOAF: No output activation
    NP: No peepholes
    CIFG: Coupled gates
  tasks: {lag_10: Lag 10, lag_20: Lag 20}
  metrics: {bit_error: bit error}

claims:
  - text: The forget gate is critical.
    source: Greff and others, on other tasks
    task: lag_20
    switch: NFG
    expect: slower
  - text: The output activation is critical.
    source: Greff and others, on other tasks
    task: lag_20
    switch: NOAF
    expect: slower
  - text: Coupling the input and forget gates costs little.
    source: Greff and others, on other tasks
    task: lag_20
    switch: CIFG
    expect: similar
    within: 1.25
  - text: Dropping the peepholes costs little.
    source: Greff and others, on other tasks
    task: lag_20
    switch: NP
    expect: similar
    within: 1.25
