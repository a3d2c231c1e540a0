"""Drafting a first study for `ablate init`. A script is only parsed, and a model is built."""
