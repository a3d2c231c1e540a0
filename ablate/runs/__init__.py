"""Run folders: their ids, inputs, locks and status, the recorder, and the MLflow mirror."""
