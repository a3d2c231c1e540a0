name: CNN
base:
  script: python train.py
  args: {seed: "${seed}"}
  task: {metric: val_accuracy}
switches:
  norm: {args.norm: true}
  dropout: {args.dropout: 0.5}
seeds: 7
