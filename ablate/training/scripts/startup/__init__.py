"""What a script's Python runs as it starts, from the front of its PYTHONPATH.

That may be any Python from 3.8 on, without ablate. So these modules use the standard library alone.
"""
