"""Finding which cells are missing, and training them here or on Slurm."""
