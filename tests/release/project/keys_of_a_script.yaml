name: Net
base:
  script: python train.py
  args: {seed: "${seed}"}
  args_style: argparse
  resume_args: {resume: true}
  env: {WANDB_MODE: disabled}
  read: {file: out/*/eval.csv}
  folder: .
  inputs: [data.py]
  outputs: [out]
  task: {metric: f1}
variants:
  Printed: {args.norm: true, read: {file: null, pattern: 'top1 (\S+)'}}
  Function: {script: null, function: train.main, resume_args: {}}
tune:
  args.lr: {log: [1e-3, 1e-1]}
  args.width: {linear: [8, 64], whole: true}
  trials: 2
  by: val_f1
  direction: max
  seeds: 1
seeds: 1
