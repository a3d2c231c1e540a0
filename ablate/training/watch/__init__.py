"""What runs inside a run's own Python: it notes what the run uses, and guards the user's files.

A script's Python may be any from 3.8 on, without ablate. There `site/sitecustomize.py` loads this
package as `_ablate`. So these modules use the standard library alone, and relative imports.
"""
