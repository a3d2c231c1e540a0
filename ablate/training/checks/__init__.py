"""The checks before training: of the data, of what the model is given, and of its edits."""
