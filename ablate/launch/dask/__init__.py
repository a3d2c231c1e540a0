"""Training on other machines, which share no disk with this one, through Dask."""
