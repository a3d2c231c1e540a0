"""Copying a function out of a notebook, so that a fresh process can import it."""
