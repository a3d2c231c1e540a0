"""The folder that leads a script's PYTHONPATH. Python runs its `sitecustomize` as it starts."""
