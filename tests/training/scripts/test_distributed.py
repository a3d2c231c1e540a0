"""Real launchers, whose ranks meet on gloo over this machine's loopback."""

import json
import socket

import pytest

from ablate.launch.local import LocalLauncher
from ablate.runs.signals import StopRequest
from tests.support.distributed import ACCELERATE, LIGHTNING, NO_DNS, SPAWN, TORCHRUN, by_hand

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fixed_ports_are_taken():
    """Hold the port that one program names, and accelerate's default, so that neither can serve."""
    with socket.socket() as named, socket.socket() as usual:
        try:
            named.bind(("127.0.0.1", 12355))
            usual.bind(("127.0.0.1", 29500))
        except OSError:
            pytest.skip("Another program uses port 12355 or 29500.")
        yield


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("torchrun --nproc_per_node=2 train.py", TORCHRUN),
        ("python train.py", SPAWN),
        ("python train.py", LIGHTNING),
        ("accelerate launch --multi_gpu --num_processes=2 train.py", ACCELERATE),
    ],
    ids=["torchrun", "spawn on a fixed port", "lightning", "accelerate"],
)
def test_two_runs_go_at_once_on_the_loopback_and_give_their_scores(bench, command, program):
    bench.write(
        {"script": command, "env": NO_DNS | {"TOGETHER": 4}, "task": {"metric": "val_loss"}},
        switches={},
    )
    bench.script(program, header="")
    with LocalLauncher(2, 1, StopRequest()) as pool:
        assert bench.train_on(pool) == {}
    assert bench.finals() == pytest.approx([by_hand(seed, 2) for seed in (0, 1)], abs=1e-5)
    listening = {host for path in bench.outside.iterdir() for host in json.loads(path.read_text())}
    assert listening == {"127.0.0.1"}


def test_a_script_that_is_not_on_the_cpu_is_recorded_with_its_number_of_ranks(bench):
    bench.write(switches={}, seeds=1)
    body = """
        import torch
        from torch.testing._internal.distributed.fake_pg import FakeStore
        torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
        torch.optim.SGD(torch.nn.Linear(2, 1, device="meta").parameters()).step()
        print("accuracy=0.5")
    """
    bench.script(body)
    assert bench.train_here() == {}
    assert bench.jobs()[0].folder.read_result().device == "meta, 4 ranks"
