name: DNC
description: >-
  The paper's three bit tasks, scaled down and trained with Adam so that the grid takes minutes.

base: {model: dnc, optimizer: adam}
switches:
  M: {model.masking: true}
  S: {model.sharpness: true}
  D: {model.deallocation: true}
design: factorial
baselines:
  LSTM: {model: lstm}

tasks:
  repeat_copy:
    task: repeat_copy
    task.max_repeats: 4
    task.max_length: 8
    optimizer.lr: 5e-3
    train.steps: 4000
  associative_recall:
    task: associative_recall
    task.max_items: 6
    task.hints: {hidden_size: 64, cells: 32, word_size: 16}
    optimizer.lr: 3e-3
    train.steps: 10000
  key_value_two_way:
    task: key_value_two_way
    task.max_words: 8
    task.sorted_keys: false
    optimizer.lr: 5e-3
    train.steps: 10000
seeds: 5
