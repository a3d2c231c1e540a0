"""The import rules of `make lint` fail on each kind of cycle."""

import pytest

from tests.support.source import copy_source, shell

CYCLES = {
    "modules of one package": ("config/goal.py", "ablate.config.plan", "modules"),
    "a module and its package": ("models/dnc/state.py", "ablate.models.dnc", "modules"),
    "the kernel and the model": (
        "models/dnc/kernel/autograd.py",
        "ablate.models.dnc.model",
        "modules",
    ),
    "packages alone": (
        "models/dnc/equations.py",
        "ablate.models.dnc.kernel.layout",
        "packages, at any level",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CYCLES)
def test_a_cycle_fails_even_if_only_a_type_checker_follows_it(kind, tmp_path):
    importer, imported, between = CYCLES[kind]
    with (copy_source(tmp_path) / "ablate" / importer).open("a") as file:
        file.write(f"if TYPE_CHECKING:\n    import {imported}\n")
    linted = shell("lint-imports --no-cache", tmp_path)
    assert linted.returncode == 1
    assert f"No cycles between {between} BROKEN" in linted.stdout
