"""Runs on disk: their names, their folders, and the studies that they belong to."""
