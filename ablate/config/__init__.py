"""Files and overrides in, checked settings out."""
