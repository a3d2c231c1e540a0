"""Under `reseed`, a script draws what it would if each of its seeds were moved by hand."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, os, pickle, sys
notes, OFFSET = [], int(sys.argv[2])
if sys.argv[1] != "unwatched":
    from ablate.training.watch.seeds import watch
    watch(lambda _, seed: notes.append(seed), json.loads(sys.argv[1]))
import random, tempfile
import numpy as np

def n(seed):
    return (seed + OFFSET) % 2**32 if OFFSET else seed

tempfile.mktemp()
unseeded = [random.random(), np.random.rand(), random.Random().random()]
unseeded += [np.random.default_rng().random() for _ in range(2)]
reader, writer = os.pipe()
for _ in range(2):
    if not os.fork():
        os.write(writer, b"%r %r " % (random.random(), np.random.default_rng().random()))
        os._exit(0)
    os.wait()
unseeded += map(float, os.read(reader, 999).split())

random.seed(n(1))
np.random.seed(seed=n(2**32 - 1))
state = np.random.RandomState(n(3))
seeded = [random.random(), np.random.rand(), state.rand(), random.Random(n(2**40)).random()]
state.seed(n(4))
seeded += [state.rand(), np.random.default_rng(np.int64(n(5))).random()]
for bits in np.random.PCG64(n(6)), np.random.MT19937(np.random.SeedSequence(n(7))):
    seeded.append(np.random.Generator(bits).random())
if "torch" in sys.argv:
    import torch
    unseeded.append(torch.rand(1).item())
    torch.manual_seed(n(8))
    for generator in None, torch.Generator().manual_seed(n(9)):
        seeded.append(torch.rand(1, generator=generator).item())
    list(torch.utils.data.DataLoader(range(3), shuffle=True))
    pickle.dumps([torch.manual_seed, torch.Generator.manual_seed])

class Mine(np.random.RandomState):
    pass

things = [random.seed, np.random.seed, np.random.default_rng, np.random.RandomState, state]
copy = pickle.loads(pickle.dumps(things))[-1]
assert isinstance(copy, np.random.RandomState) and copy.rand() == state.rand()
assert isinstance(Mine(), Mine) and not isinstance(state, Mine)
print(json.dumps({"seeded": seeded, "unseeded": unseeded, "notes": notes}))
"""


@pytest.fixture(params=["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def draw(request, tmp_path):
    (tmp_path / "draw.py").write_text(SCRIPT)

    def run(seed, offset=0):
        words = [sys.executable, tmp_path / "draw.py", seed, str(offset), request.param]
        return json.loads(subprocess.check_output(words))

    run.seeds = [1, 2**32 - 1, 3, 2**40, 4, 5, 6, 7, *[8, 9] * (request.param == "torch")]
    return run


def test_seeds_are_noted_and_seed_zero_is_the_run_by_hand(draw):
    plain, zero = draw("null"), draw("0")
    assert plain["seeded"] == zero["seeded"] == draw("unwatched")["seeded"]
    assert plain["notes"] == zero["notes"] == draw.seeds
    assert not set(plain["unseeded"]) & set(zero["unseeded"])


def test_seeds_move_and_other_generators_repeat_but_differ_from_one_another(draw):
    first, again, other = draw("2"), draw("2"), draw("3")
    assert first["seeded"] == draw("unwatched", 2_000_006)["seeded"]
    assert first["notes"] == [(seed + 2_000_006) % 2**32 for seed in draw.seeds]
    assert first == again
    assert len({*first["unseeded"], *other["unseeded"]}) == 2 * len(first["unseeded"])
