"""Running `ablate` in the test's own process, which spares the seconds that its imports take."""

import os
import shlex
import sys
from contextlib import chdir, contextmanager

from ablate.cli import main


def command(*arguments, code=0):
    assert main(arguments) == code, f"ablate {shlex.join(arguments)}"


@contextmanager
def working_in(folder):
    """Work in a user's folder, and then forget what commands imported from it, or set."""
    folder.mkdir(exist_ok=True)
    path, argv, environment = sys.path[:], sys.argv[:], os.environ.copy()
    try:
        with chdir(folder):
            yield folder
    finally:
        sys.path[:], sys.argv = path, argv
        os.environ.clear()
        os.environ.update(environment)
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                del sys.modules[name]
