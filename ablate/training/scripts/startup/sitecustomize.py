"""Installs ablate's hooks in a script's Python, then runs any `sitecustomize` this shadows."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_here = os.path.dirname(__file__)
if __name__ == "sitecustomize":
    import_module("_ablate_watch").start()
    _hidden = PathFinder.find_spec(__name__, [each for each in sys.path if each != _here])
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(module_from_spec(_hidden))
