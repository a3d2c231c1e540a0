# How long a gap can each model learn to bridge? See docs/research/long-lag.md.
name: DNC
description: >-
  A 4-bit cue must be recalled after a lag filled with distractors. Only the last step is scored,
  so every useful gradient has to cross the whole lag.

base:
  model: dnc
  optimizer: adam
  optimizer.lr: 3e-3
  train.steps: 3000

variants:
  DNC-MSD: {model: dnc_msd}

baselines:
  RNN: {model: rnn}
  LSTM: {model: lstm}

tasks:
  lag_5: {task: delayed_cue, task.lag: 5}
  lag_10: {task: delayed_cue, task.lag: 10}
  lag_20: {task: delayed_cue, task.lag: 20}
  lag_50: {task: delayed_cue, task.lag: 50}
  lag_100: {task: delayed_cue, task.lag: 100}
  lag_200: {task: delayed_cue, task.lag: 200}

seeds: 5

ladder:
  label: lag
  rungs: {lag_5: 5, lag_10: 10, lag_20: 20, lag_50: 50, lag_100: 100, lag_200: 200}

probes:
  gradients:
    _target_: ablate.probes.gradient_by_lag
    display:
      title: Vanishing and exploding gradients
      about: >-
        How strongly the answer depends on the input some steps back. The cue is the rightmost
        point. A straight line is exponential decay or growth.
      x_label: steps back
      y_label: norm of the gradient
      log_y: true
