source: Csordás and Schmidhuber (2019), read from the plot on their poster
task: babi
step: 50000
protocol: >-
  Mean test error in percent on bAbI-10k at batch size 2. The variants have not yet parted at this
  step, so agreement checks the pipeline and not the ranking.
values: {DNC: 32.01, DNC-MS: 32.06, DNC-MD: 31.02, DNC-SD: 31.74, DNC-MSD: 31.23}
