"""The code of a variant, built with git from the settings `commit`, `changes` and `constants`."""
