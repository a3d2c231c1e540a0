# Later changes to the DNC, added one after another. See docs/research/dnc.md.
name: DNC
description: >-
  Normalisation (N), content-only memory (O) and bypass dropout (B) on the first bAbI task, at the
  settings of Franke, Niehues and Waibel (2018), beside DNC-MD.

base:
  model: dnc
  model.hidden_size: 64
  model.cells: 128
  model.word_size: 32
  model.read_heads: 2
  model.controller_norm: true
  model.plain_xavier: true
  optimizer.alpha: 0.9 # TensorFlow's default
  optimizer.weight_decay: 0.0
  train: {steps: 4000, batch_size: 32, eval_every: 100}

switches:
  N: {model.interface_norm: true}
  O: {model.content_only: true}
  B: {model.bypass_dropout: 0.2}
design: cumulative
variants:
  DNC-MD: {model.masking: true, model.deallocation: true}
  DNC-NOB-usual: # with the initial weights of our other DNCs
    model: {interface_norm: true, content_only: true, bypass_dropout: 0.2}
    ~model.plain_xavier: null

tasks:
  babi:
    task: babi
    task.tasks: [1]
    task.embedding_size: null
    task.think_steps: 0
    task.validation_fraction: 0.1
    task.threshold: 5.0
seeds: 7 # some runs will stay unsolved, and then only the exact test rules
within: 1.25

labels:
  switches: {N: Normalisation, O: Content only, B: Bypass dropout}
  variants: {DNC-NOB-usual: "DNC-NOB, usual start"}
  tasks: {babi: bAbI task 1}

claims:
  - text: The three changes together speed up learning.
    source: Franke and others
    task: babi
    variant: DNC-NOB
    against: DNC
    expect: faster
  - text: Normalisation alone speeds up learning.
    source: Franke and others
    task: babi
    variant: DNC-N
    against: DNC
    expect: faster
  - text: Their initial weights speed up learning.
    source: our pilot runs
    task: babi
    variant: DNC-NOB
    against: DNC-NOB-usual
    expect: faster

published:
  - source: Franke, Niehues and Waibel (2018), read by eye from their plot
    task: babi
    below: 5.0
    protocol: >-
      The range over those of their 5 seeds that solve the task within 4,000 steps. Their code also
      differs in its loss, its clipping, its first state, and in where dropout and gradients reach.
    values:
      DNC: about 3,700 (1 of 5)
      DNC-N: 1,200 to 3,100 (4 of 5)
      DNC-NO: 1,200 to 2,700 (4 of 5)
      DNC-NOB: 1,200 to 2,500 (5 of 5)
