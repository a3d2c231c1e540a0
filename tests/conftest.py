import pytest

from ablate.launch.local import LocalLauncher
from ablate.runs.signals import StopRequest
from tests.support.figures import blank_figures  # noqa: F401
from tests.support.lab import Lab, in_this_process


@pytest.fixture(autouse=True, scope="session")
def own_environment(tmp_path_factory):
    """Tests never log to the tracking server of whoever runs them, or fill their cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "SLURM_JOB_ID", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def in_process():
    with in_this_process():
        yield


@pytest.fixture(scope="session")
def shared_pool(own_environment):
    with LocalLauncher(1, 1, StopRequest()) as pool:
        yield pool


@pytest.fixture
def pool(shared_pool):
    """A real worker, which has imported torch already and none of this test's code."""
    shared_pool.start_afresh()
    return shared_pool
