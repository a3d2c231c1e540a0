# A script, with tuning and adaptive seeds. Its comparison is settled at the second look.
name: Line
base:
  script: python train.py
  args: {seed: "${seed}"}
  task: {metric: test_error}
switches:
  bias: {args.bias: true}
tune:
  args.lr: [0.01, 0.2]
  by: val_error
  seeds: 1
seeds: {max: 8}
