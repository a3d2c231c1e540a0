"""How one run is made: by our own training loop, or by a user's script."""
