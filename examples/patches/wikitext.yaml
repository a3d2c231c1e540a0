# Six patches to model.py and wikitext/train.py, screened at equal tokens, at three widths.
#
# The text is WikiText-2 (Merity, Xiong, Bradbury and Socher, 2016): articles by Wikipedia's
# authors, under the Creative Commons Attribution-ShareAlike licence. To fetch it and run the study:
#
#   git clone --depth 1 https://github.com/pytorch/examples ../pytorch-examples
#   cp -r ../pytorch-examples/word_language_model/data/wikitext-2 examples/patches/wikitext/data
#   ablate sweep study=examples/patches/wikitext.yaml
name: Transformer
description: >-
  Six ideas for a two-layer Transformer that predicts the next character of WikiText-2 (Merity and
  others, 2016; text by Wikipedia's authors, CC BY-SA). Each is a patch, and all are compared at
  204,800 tokens.

base:
  before: {script: python -m wikitext.prepare, args: {data: wikitext/data}}
  script: python -m wikitext.train
  args: {seed: "${seed}", text: "${before_dir}/text.npz"}
  task: {metric: test_loss, x: tokens, at: 204800, window: 0.2}

design: add_one
switches:
  post_norm: {changes.post_norm: ideas/post-norm.patch}
  shift: {changes.shift: ideas/shift.patch}
  small_positions: {changes.small_positions: ideas/small-positions.patch}
  squared_relu: {changes.squared_relu: ideas/squared-relu.patch}
  double_batch: {changes.double_batch: wikitext/double-batch.patch}
  higher_rate: {changes.higher_rate: wikitext/higher-rate.patch}

tasks:
  width_32: {constants.model.WIDTH: 32}
  width_64: {constants.model.WIDTH: 64}
  width_128: {constants.model.WIDTH: 128}
ladder:
  label: width
  rungs: {width_32: 32, width_64: 64, width_128: 128}

seeds: screen
