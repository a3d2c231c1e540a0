"""Turning YAML files and command-line overrides into validated settings."""
