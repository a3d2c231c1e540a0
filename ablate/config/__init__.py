"""From YAML files and overrides to one run's checked settings. Nothing here imports torch."""
