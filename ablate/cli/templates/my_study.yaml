# yaml-language-server: $schema=./study.schema.json
# Which parts of a small network help it tell two spirals apart?
#
#   ablate sweep study=my_study.yaml dry_run=true    # what would run
#   ablate sweep study=my_study.yaml                 # run it, and write the report
name: MLP
description: Residual connections and layer norm in a deep, narrow network.

# Every switch off. `_target_` names a class in a Python file beside this one.
base:
  model: {_target_: my_model.MLP, width: 32, depth: 8, residual: false, norm: false}
  optimizer: adam
  optimizer.lr: 3e-3
  train: {steps: 300, batch_size: 64, eval_every: 20}

# A switch is a name for some overrides. Any setting can be one.
switches:
  R: {model.residual: true}
  N: {model.norm: true}
design: factorial # or fractional, cumulative, leave_one_out or add_one

baselines:
  Shallow: {model.depth: 1}

tasks:
  spirals:
    task:
      _target_: my_model.Spirals
      turns: 1.5
      metric: accuracy
      direction: max
      threshold: 0.95 # without one, variants are compared by their final accuracy

seeds: 8
