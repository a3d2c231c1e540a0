"""The user's project: what a run is given of it, and which of it the run depended on."""
