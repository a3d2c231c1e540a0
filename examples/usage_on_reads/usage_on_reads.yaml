# Does the lookup weighted by usage (U) fail because it weights the write head's lookup too?
#
#   ablate sweep study=usage_on_reads.yaml
name: DNC
description: >-
  The lookup weighted by usage (U) on every head, and on the read heads alone. This was planned after
  seeing five seeds of the study ideas, and shares its runs of DNC, DNC-D and DNC-U.

base: {model: dnc}
variants:
  DNC-D: {model.deallocation: true}
  DNC-U: {model.usage_lookup: true}
  DNC-U on reads: {model._target_: usage_on_reads.UsageOnReadsDNC, model.usage_lookup: true}

tasks:
  repeat_copy: {task: repeat_copy, train.steps: 20000}
seeds: 8

probes:
  gates:
    _target_: usage_on_reads.gates
    display:
      title: Whether a run allocates and frees
      about: >-
        The allocation gate is averaged over the steps that show a problem: at 1 a write goes to an
        unused cell, and at 0 to one that its key finds. The free gate is averaged over the answers.
      y_label: gate
  freed_cell_match:
    _target_: ablate.probes.freed_cell_match
    display: {title: How well a freed cell still matches, y_label: share that is left}

labels:
  tasks: {repeat_copy: Repeated copy}
  metrics: {bit_error: bit error}

looser_thresholds: {repeat_copy: 0.05}

claims:
  - label: A
    text: U learns faster on the read heads alone than on every head.
    task: repeat_copy
    variant: DNC-U on reads
    against: DNC-U
    expect: faster
  - label: B
    text: U on the read heads alone speeds up repeated copy.
    task: repeat_copy
    variant: DNC-U on reads
    expect: faster
  - label: C
    text: With U on the read heads alone, freed cells stop matching their lookups.
    task: repeat_copy
    variant: DNC-U on reads
    probe: freed_cell_match
    measurement: still matches
    expect: lower
    value: 0.5
