# bAbI question answering, trained on all tasks jointly.
_target_: ablate.tasks.babi.Babi
path: null  # the archive or its unpacked folder; null downloads the official archive once
subset: en-10k
tasks: null  # such as [1, 2]; null is all 20
think_steps: 3
embedding_size: 128
validation_fraction: 0.0  # of each task's training stories; the paper holds none out

metric: error  # in percent: the mean of error/1 ... error/20
direction: min
threshold: null
worst: 100.0

hints:
  hidden_size: 256
  cells: 256
  word_size: 64
  read_heads: 4
  mask_floor: 0.0
  batch_size: 2
  eval_every: 5000
  steps: 500000
