"""A plug-in that tells `--dist loadgroup` which tests to run on one worker.

Tests that use a module's fixture go together, so that a Slurm cluster, a server or an installed
environment is set up once. So do the cases of one test function, which often share compiled code.
Groups this small let the workers end together, where whole files left one of them idle.
"""

import pytest


def has_shared_fixture(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(each[-1].scope in ("class", "module", "package") for each in definitions)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    items.sort(key=has_shared_fixture, reverse=True)  # These take longest.
    for item in items:
        group = item.nodeid.partition("::" if has_shared_fixture(item) else "[")[0]
        item.add_marker(pytest.mark.xdist_group(group))
