"""The built-in tasks, one per module. Importing this package does not import torch."""
