# Two untried ideas from a published commentary on the paper. See docs/research/dnc.md.
name: DNC
description: >-
  A mask stored with each cell (C), and a lookup weighted by usage (U), crossed with masking (M) and
  de-allocation (D) at the settings of Csordás and Schmidhuber.

base: {model: dnc}
switches:
  M: {model.masking: true}
  D: {model.deallocation: true}
  C: {model.stored_masks: true}
  U: {model.usage_lookup: true}
design: factorial

tasks:
  repeat_copy: {task: repeat_copy, train.steps: 20000}
  key_value_two_way: {task: key_value_two_way, train.steps: 30000}
seeds: 8 # some runs will stay unsolved, and then only the exact test rules
within: 1.25

probes:
  freed_cell_match:
    _target_: ablate.probes.freed_cell_match
    tasks: [repeat_copy]
    display:
      title: How well a freed cell still matches
      about: >-
        The cell that a sequence frees most is looked up by its own content. At 1 it gets as much
        weight as before it was freed, and at 0 none. Retention is the share of its usage that it keeps.
      y_label: share that is left

labels:
  tasks: {repeat_copy: Repeated copy, key_value_two_way: Two-way key-value}
  metrics: {bit_error: bit error}

looser_thresholds: {repeat_copy: 0.05, key_value_two_way: 0.05}

claims:
  - label: 12
    text: With D, freed cells stop matching content lookups.
    source: the paper
    task: repeat_copy
    variant: DNC-D
    probe: freed_cell_match
    measurement: still matches
    expect: lower
    value: 0.5
  - label: A
    text: With D, a freed cell that is small but not zero matches as well as before.
    source: a published commentary
    task: repeat_copy
    variant: DNC-D
    probe: freed_cell_match
    measurement: still matches
    expect: higher
    value: 0.9
  - label: B
    text: With U, freed cells stop matching content lookups.
    source: a published commentary
    task: repeat_copy
    variant: DNC-U
    probe: freed_cell_match
    measurement: still matches
    expect: lower
    value: 0.5
  - label: C
    text: In place of D, U speeds up repeated copy.
    source: a published commentary
    task: repeat_copy
    switch: U
    given: {D: "off"}
    expect: faster
  - label: D
    text: A mask stored with each cell speeds up two-way key-value.
    source: a published commentary
    task: key_value_two_way
    switch: C
    expect: faster
