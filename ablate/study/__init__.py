"""From a study file to its cells, and from their run folders to tidy results."""
