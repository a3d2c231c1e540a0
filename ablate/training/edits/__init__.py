"""Changing a built model as the setting `edits` says. `apply.py` gives the order."""
