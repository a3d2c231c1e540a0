"""Training a single run, with ablate's own training loop or with a user's script."""
