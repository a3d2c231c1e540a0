"""The built-in tasks, one module each. Importing this package does not import torch."""
