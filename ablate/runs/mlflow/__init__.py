"""MLflow, as a live mirror of the run folders that can always be rebuilt from them."""
