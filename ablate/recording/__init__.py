"""The recorder, which owns a run's folder, and what it asks of whatever trains the run."""
