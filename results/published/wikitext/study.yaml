format_version: 1
study: wikitext
name: Transformer
description: Six ideas for a two-layer Transformer that predicts the next character of WikiText-2 (Merity
  and others, 2016; text by Wikipedia's authors, CC BY-SA). Each is a patch, and all are compared at 204,800
  tokens.
notes: {Runs against a full grid: 'All six ideas passed the screen, so it saved nothing here: the study
    took 74 runs, where a full grid takes 63 at 3 seeds and 105 at 5. Each dropped idea would have saved
    9 runs. The text was prepared once for all runs. The sweep took 10 minutes of processor time, on a
    machine that was busy with other work, so its times by the clock mean little.', Scope: 'These models
    are tiny, and have seen under a fifth of a text of one million characters. The learning rate is 0.003
    at every width, constant and not tuned, so an idea that fades or reverses may do so through the rate.
    The study trains on WikiText-2''s validation file, and scores 16,384 characters spread over its test
    file. Its plan was committed before any run.'}
remarks: ['Lower test_loss is taken as better, from its name. If not, set task.direction=max.', '`before`
    does not depend on the seed. If it trains a model, all runs descend from it, and the verdicts hold
    for that model alone.', test_loss was read from printed lines.]
design: add_one
factors:
  post_norm: ['off', 'on']
  shift: ['off', 'on']
  small_positions: ['off', 'on']
  squared_relu: ['off', 'on']
  double_batch: ['off', 'on']
  higher_rate: ['off', 'on']
variants:
- name: Transformer
  role: design
  levels: {post_norm: 'off', shift: 'off', small_positions: 'off', squared_relu: 'off', double_batch: 'off',
    higher_rate: 'off'}
- name: Transformer +post_norm
  role: design
  levels: {post_norm: 'on', shift: 'off', small_positions: 'off', squared_relu: 'off', double_batch: 'off',
    higher_rate: 'off'}
- name: Transformer +shift
  role: design
  levels: {post_norm: 'off', shift: 'on', small_positions: 'off', squared_relu: 'off', double_batch: 'off',
    higher_rate: 'off'}
- name: Transformer +small_positions
  role: design
  levels: {post_norm: 'off', shift: 'off', small_positions: 'on', squared_relu: 'off', double_batch: 'off',
    higher_rate: 'off'}
- name: Transformer +squared_relu
  role: design
  levels: {post_norm: 'off', shift: 'off', small_positions: 'off', squared_relu: 'on', double_batch: 'off',
    higher_rate: 'off'}
- name: Transformer +double_batch
  role: design
  levels: {post_norm: 'off', shift: 'off', small_positions: 'off', squared_relu: 'off', double_batch: 'on',
    higher_rate: 'off'}
- name: Transformer +higher_rate
  role: design
  levels: {post_norm: 'off', shift: 'off', small_positions: 'off', squared_relu: 'off', double_batch: 'off',
    higher_rate: 'on'}
reference: Transformer
tasks:
  width_32: {metric: test_loss, direction: min, threshold: null, budget: 400, eval_every: 40, stop_when_solved: false,
    open_ended: true, x: tokens, at: 204800.0, window: 0.2, reach: 409600.0}
  width_64: {metric: test_loss, direction: min, threshold: null, budget: 400, eval_every: 40, stop_when_solved: false,
    open_ended: true, x: tokens, at: 204800.0, window: 0.2, reach: 409600.0}
  width_128: {metric: test_loss, direction: min, threshold: null, budget: 400, eval_every: 40, stop_when_solved: false,
    open_ended: true, x: tokens, at: 204800.0, window: 0.2, reach: 409600.0}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
ladder:
  label: width
  rungs: {width_32: 32.0, width_64: 64.0, width_128: 128.0}
looks:
  at: [5, 8, 11]
  level: 0.05
  allotted:
    width_32: {Transformer: 8, Transformer +post_norm: 8, Transformer +shift: 8, Transformer +small_positions: 8,
      Transformer +squared_relu: 8, Transformer +double_batch: 8, Transformer +higher_rate: 8}
    width_64: {Transformer: 8, Transformer +post_norm: 8, Transformer +shift: 8, Transformer +small_positions: 8,
      Transformer +squared_relu: 8, Transformer +double_batch: 8, Transformer +higher_rate: 8}
    width_128: {Transformer: 8, Transformer +post_norm: 8, Transformer +shift: 8, Transformer +small_positions: 8,
      Transformer +squared_relu: 8, Transformer +double_batch: 8, Transformer +higher_rate: 8}
  is_screen: true
setup:
  tasks:
    width_32: {before.script: python -m wikitext.prepare, before.args.data: wikitext/data, script: python
        -m wikitext.train, args.text: '${before_dir}/text.npz'}
    width_64: {before.script: python -m wikitext.prepare, before.args.data: wikitext/data, script: python
        -m wikitext.train, args.text: '${before_dir}/text.npz'}
    width_128: {before.script: python -m wikitext.prepare, before.args.data: wikitext/data, script: python
        -m wikitext.train, args.text: '${before_dir}/text.npz'}
  levels:
    post_norm:
      'off': {}
      'on': {changes.post_norm: ideas/post-norm.patch}
    shift:
      'off': {}
      'on': {changes.shift: ideas/shift.patch}
    small_positions:
      'off': {}
      'on': {changes.small_positions: ideas/small-positions.patch}
    squared_relu:
      'off': {}
      'on': {changes.squared_relu: ideas/squared-relu.patch}
    double_batch:
      'off': {}
      'on': {changes.double_batch: wikitext/double-batch.patch}
    higher_rate:
      'off': {}
      'on': {changes.higher_rate: wikitext/higher-rate.patch}
code:
- {factor: post_norm, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/model.py\
    \ b/examples/patches/model.py\n--- a/examples/patches/model.py\n+++ b/examples/patches/model.py\n\
    @@ -41,8 +41,8 @@ class Block(nn.Module):\n         self.feed_forward = FeedForward()\n \n     def\
    \ forward(self, x):\n-        x = x + self.attention(self.norms[0](x))\n-        return x + self.feed_forward(self.norms[1](x))\n\
    +        x = self.norms[0](x + self.attention(x))\n+        return self.norms[1](x + self.feed_forward(x))\n\
    \ \n \n class Transformer(nn.Module):"}
- {factor: shift, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/model.py\
    \ b/examples/patches/model.py\n--- a/examples/patches/model.py\n+++ b/examples/patches/model.py\n\
    @@ -54,5 +54,7 @@ class Transformer(nn.Module):\n         self.head = nn.Sequential(nn.LayerNorm(WIDTH),\
    \ nn.Linear(WIDTH, characters))\n \n     def forward(self, text):  # [batch, CONTEXT] -> [batch, CONTEXT,\
    \ characters]\n-        x = self.embedding(text) + self.positions\n+        x = self.embedding(text)\n\
    +        before = functional.pad(x, (0, 0, 1, -1))\n+        x = x + before / 2 + self.positions\n\
    \         return self.head(self.blocks(x))"}
- {factor: small_positions, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/model.py\
    \ b/examples/patches/model.py\n--- a/examples/patches/model.py\n+++ b/examples/patches/model.py\n\
    @@ -49,7 +49,7 @@ class Transformer(nn.Module):\n     def __init__(self, characters):\n         super().__init__()\n\
    \         self.embedding = nn.Embedding(characters, WIDTH)\n-        self.positions = nn.Parameter(torch.randn(CONTEXT,\
    \ WIDTH))\n+        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) / 10)\n         self.blocks\
    \ = nn.Sequential(*(Block() for _ in range(DEPTH)))\n         self.head = nn.Sequential(nn.LayerNorm(WIDTH),\
    \ nn.Linear(WIDTH, characters))\n "}
- {factor: squared_relu, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/model.py\
    \ b/examples/patches/model.py\n--- a/examples/patches/model.py\n+++ b/examples/patches/model.py\n\
    @@ -30,7 +30,7 @@ class FeedForward(nn.Module):\n         self.down = nn.Linear(4 * WIDTH, WIDTH)\n\
    \ \n     def forward(self, x):\n-        return self.down(functional.relu(self.up(x)))\n+        return\
    \ self.down(functional.relu(self.up(x)).square())\n \n \n class Block(nn.Module):"}
- {factor: double_batch, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/wikitext/train.py\
    \ b/examples/patches/wikitext/train.py\n--- a/examples/patches/wikitext/train.py\n+++ b/examples/patches/wikitext/train.py\n\
    @@ -8,7 +8,7 @@ from model import CONTEXT, Transformer\n from torch.nn import functional\n \n STEPS\
    \ = 400\n-BATCH = 16\n+BATCH = 32\n RATE = 3e-3\n EVALUATE_EVERY = 40\n TEST_WINDOWS = 512"}
- {factor: higher_rate, level: 'on', against: 'off', files: 1, diff: "diff --git a/examples/patches/wikitext/train.py\
    \ b/examples/patches/wikitext/train.py\n--- a/examples/patches/wikitext/train.py\n+++ b/examples/patches/wikitext/train.py\n\
    @@ -9,7 +9,7 @@ from torch.nn import functional\n \n STEPS = 400\n BATCH = 16\n-RATE = 3e-3\n+RATE\
    \ = 9e-3\n EVALUATE_EVERY = 40\n TEST_WINDOWS = 512\n "}
command: ablate sweep study=examples/patches/wikitext.yaml
