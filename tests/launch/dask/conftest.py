import pytest

from ablate.launch.launchers import open_launcher
from tests.support import lab as labs
from tests.support.machines import ssh_hosts


@pytest.fixture(scope="package")
def boxes(tmp_path_factory, own_environment):
    with ssh_hosts(tmp_path_factory.mktemp("ssh")) as machines:
        yield machines


@pytest.fixture
def here(boxes, tmp_path):
    """A folder that no host can see."""
    (folder := boxes.here / tmp_path.name).mkdir()
    return folder


@pytest.fixture
def real_launchers(monkeypatch):
    """Have `Lab.sweep_here` use the launcher that its arguments name, if they name one."""
    quick = labs.InProcessLauncher

    def choose(options, specs, stop):
        return open_launcher(options, specs, stop) if options.launcher else quick(stop)

    class Patches(pytest.MonkeyPatch):
        def setattr(self, target, *rest, **options):
            is_launcher = target == "ablate.cli.sweep.open_launcher"
            super().setattr(target, *([choose] if is_launcher else rest), **options)

    monkeypatch.setattr(labs.pytest, "MonkeyPatch", Patches)
