"""Training a run with a user's own unmodified script or function, and collecting its metrics."""
