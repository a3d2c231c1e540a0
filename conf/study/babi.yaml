name: DNC
description: >-
  All 20 bAbI tasks trained jointly at the paper's size, scored by the mean test error at the last
  step.

base: {model: dnc}
switches:
  M: {model.masking: true}
  S: {model.sharpness: true}
  D: {model.deallocation: true}
design: factorial
baselines:
  LSTM: {model: lstm}

tasks:
  babi: {task: babi, train.steps: 500000}
seeds: 3
