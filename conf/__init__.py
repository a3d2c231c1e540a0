"""Hydra's config groups, installed as `ablate.conf`."""
