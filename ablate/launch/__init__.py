"""Where runs are trained: on this machine's processes, on Slurm, or in this process."""
