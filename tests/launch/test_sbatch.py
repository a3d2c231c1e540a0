import pytest

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.slurm import asks_for_gpus, flags_of
from ablate.study.request import read_request

USUAL = {"time": 240, "cpus-per-task": 1, "signal": "USR2@90", "wckey": "submitit"}


def flags(settings):
    overrides = ["launcher=slurm", *(f"launcher.{each}" for each in settings.split())]
    return flags_of(read_request(overrides, SWEEP_OPTIONS).options.launcher)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", {"requeue": True}),
        ("sbatch.requeue=false", {"no-requeue": True}),
        ("sbatch.no_requeue=true", {"no-requeue": True}),
        ("sbatch.no-requeue=false", {"requeue": True}),
        ("sbatch.hold=true sbatch.exclusive=false", {"requeue": True, "hold": True}),
        ("sbatch.wait_all_nodes=false", {"requeue": True, "wait-all-nodes": "0"}),
        ("nodes=2", {"requeue": True, "nodes": 2, "ntasks-per-node": 1}),
        ("sbatch.nice=0", {"requeue": True, "nice": 0}),
        ("sbatch.cpus_per_task=3", {"requeue": True, "cpus-per-task": 3}),
        ("memory_gb=2 sbatch.mem=false", {"requeue": True}),
    ],
)
def test_options_become_flags(settings, expected):
    assert flags(settings) == USUAL | expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", False),
        ("gpus=1", True),
        ("sbatch.gpus=10", True),
        ("sbatch.gpus=0", False),
        ("sbatch.gpus_per_node=a100:2", True),
        ("sbatch.gres=gpu", True),
        ("sbatch.gres='scratch:0,gpu:a100:1'", True),
        ("sbatch.gres=gpu:0", False),
        ("gpus=1 sbatch.gres=scratch:10", False),
        ("sbatch.tres-per-task='gres/gpu=1'", True),
        ("sbatch.exclusive=true", True),
        ("sbatch.exclusive=false", False),
        ("partition=gpu sbatch.gpu-bind=closest", False),
    ],
)
def test_every_way_to_ask_for_a_gpu_counts(settings, expected):
    assert asks_for_gpus(flags(settings)) is expected
