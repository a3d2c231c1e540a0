name: MiniLM
description: Which of a pretrained encoder's six layers does a small task need?
base:
  model:
    _target_: transformers.AutoModelForSequenceClassification.from_pretrained
    pretrained_model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  task:
    _target_: ablate.Supervised
    train: {_target_: reviews.reviews, split: train, size: 256}
    validation: {_target_: reviews.reviews, split: validation, size: 64}
    test: {_target_: reviews.reviews, split: test, size: 128}
    metric: accuracy
    select: val_accuracy
  edits.words: {freeze: bert.embeddings}
  optimizer: adam
  optimizer.lr: 1.0e-4
  optimizer.groups: {"classifier.*": {lr: 1.0e-3}}
  train: {epochs: 3, batch_size: 16, keep: none}
variants:
  frozen: {edits.encoder: {freeze: bert.encoder}}
  top reset: {edits.top: {reset: "bert.encoder.layer.[3-5]"}}
  top removed: {edits.top: {remove: "bert.encoder.layer.[3-5]"}}
seeds: 5
