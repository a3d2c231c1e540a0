# Its last run was stopped after epoch 7 of 12.
name: Line
base:
  script: python train.py
  args: {seed: "${seed}", epochs: 12}
  resume_args: {resume: true}
  task: {metric: test_error}
switches:
  W: {args.bias: true}
seeds: 2
