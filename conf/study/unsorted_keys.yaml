name: DNC
description: >-
  The paper's code always stores the keys of two-way key-value in ascending order. Is the task as
  easy when they come in any order? The sorted runs are those of the study paper.

base: {model: dnc, task: key_value_two_way, train.steps: 30000}
switches:
  M: {model.masking: true}

tasks:
  sorted: {task.sorted_keys: true}
  unsorted: {task.sorted_keys: false}
seeds: 5

looser_thresholds: {sorted: 0.05, unsorted: 0.05}
