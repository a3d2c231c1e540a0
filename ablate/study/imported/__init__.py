"""Runs that other tools made, read as a study."""
