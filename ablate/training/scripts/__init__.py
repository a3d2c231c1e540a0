"""Running a user's own script or function, unchanged, as a runner for the recorder."""
