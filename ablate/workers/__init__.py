"""The processes that runs are trained in."""
