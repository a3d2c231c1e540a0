"""Starts ablate's watch in a script's Python, then runs any `sitecustomize` that this shadows."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

_here = os.path.dirname(__file__)
if __name__ == "sitecustomize":
    _package = ModuleSpec("_ablate", None, is_package=True)
    _package.submodule_search_locations = [os.path.dirname(_here)]
    sys.modules["_ablate"] = module_from_spec(_package)
    import_module("_ablate.script").start(_here)
    _hidden = PathFinder.find_spec(__name__, [each for each in sys.path if each != _here])
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(module_from_spec(_hidden))
