name: DNC
description: >-
  Masking (M), sharpness (S) and de-allocation (D) at the settings of Csordás and Schmidhuber,
  ICLR 2019, beside RNN and LSTM baselines of the controller's size.

base: {model: dnc}
switches:
  M: {model.masking: true}
  S: {model.sharpness: true}
  D: {model.deallocation: true}
design: factorial
baselines:
  RNN: {model: rnn}
  LSTM: {model: lstm}

tasks:
  repeat_copy: {task: repeat_copy, train.steps: 20000}
  associative_recall: {task: associative_recall, train.steps: 20000}
  key_value_two_way: {task: key_value_two_way, train.steps: 30000}
seeds: 10
