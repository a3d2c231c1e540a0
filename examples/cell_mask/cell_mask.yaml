# Does a mask stored with each cell (C) do what a mask on the query (M) does?
#
#   ablate sweep study=cell_mask.yaml
#
# A subclass that overrides a stage runs on the PyTorch reference, so the task is kept small.
name: DNC
description: A learned mask per memory cell (C), beside the paper's mask per query (M).

base:
  model: dnc
  model._target_: cell_mask.CellMaskDNC
  optimizer: adam
  optimizer.lr: 1e-2

switches:
  M: {model.masking: true}
  C: {model.cell_masking: true}
design: factorial

tasks:
  key_value:
    task: key_value
    task.bits: 4
    task.max_words: 4
    task.sorted_keys: false
    task.hints: {cells: 8, word_size: 16, eval_every: 50, steps: 1500}

seeds: 5
