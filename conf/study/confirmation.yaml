# The claims that the study paper leaves open. See docs/research/findings.md.
name: DNC
description: >-
  Six claims that 10 seeds left open, at the settings of Csordás and Schmidhuber. These seeds are new,
  and are not pooled with those of the first study, which had been looked at.

base: {model: dnc}
switches:
  M: {model.masking: true}
  S: {model.sharpness: true}
  D: {model.deallocation: true}
design: factorial

tasks:
  repeat_copy: {task: repeat_copy, train.steps: 20000}
  associative_recall: {task: associative_recall, train.steps: 20000}
seeds: {first: 100, max: 18, hours: 8, compare: [claims]}

labels:
  tasks: {repeat_copy: Repeated copy, associative_recall: Associative recall}
  metrics: {bit_error: bit error}

claims:
  - label: 1
    text: M speeds up associative recall.
    source: the paper
    task: associative_recall
    switch: M
    expect: faster
  - label: 4
    text: M makes little difference on repeated copy.
    source: the paper
    task: repeat_copy
    switch: M
    expect: similar
    within: 1.25
  - label: 6
    text: DNC-MSD is the best variant on repeated copy.
    source: a published commentary
    task: repeat_copy
    variant: DNC-MSD
    expect: best
  - label: 7
    text: DNC-MD is the best variant on associative recall.
    source: a published commentary
    task: associative_recall
    variant: DNC-MD
    expect: best
  - label: 8
    text: S slows associative recall, to worse than the plain DNC.
    source: a published commentary
    task: associative_recall
    variant: DNC-S
    against: DNC
    expect: slower
  - label: 9
    text: D makes little difference on associative recall.
    source: a published commentary
    task: associative_recall
    switch: D
    expect: similar
    within: 1.25
