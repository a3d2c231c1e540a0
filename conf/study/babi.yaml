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

parts:
  babi:
    label: Task
    unit: "%"
    decimals: 1
    pass_mark: 5
    names:
      1: single supporting fact
      2: two supporting facts
      3: three supporting facts
      4: two argument relations
      5: three argument relations
      6: yes/no questions
      7: counting
      8: lists and sets
      9: simple negation
      10: indefinite knowledge
      11: basic coreference
      12: conjunction
      13: compound coreference
      14: time reasoning
      15: basic deduction
      16: basic induction
      17: positional reasoning
      18: size reasoning
      19: path finding
      20: agent's motivations

claims:
  - label: 5
    text: DNC-MD has the lowest bAbI error, 43% below DNC.
    source: the paper
    task: babi
    variant: DNC-MD
    expect: best

published:
  - builtin: babi_table1
  - builtin: babi_step_50000
