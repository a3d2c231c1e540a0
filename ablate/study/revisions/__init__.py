"""Studies that `ablate compare` and `ablate explain` make of git revisions, with no study file."""
