"""One module per command. Each function takes the command's overrides, as strings."""
