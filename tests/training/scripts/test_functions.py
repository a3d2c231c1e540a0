"""A function with its own loop."""

import random
import re
import shlex

import numpy as np
import pytest

from ablate import load_results
from ablate.analysis import summarise
from tests.support.lab import train

FUNCTION = {"script": None, "function": "train.main", "args": {"size": {"depth": 2}}}


def rows_of(bench, pool, body, *overrides, seed=0):
    bench.write(FUNCTION, switches={}, seeds=[seed])
    bench.script(body, header="")
    assert bench.train_on(pool, *overrides) == {}
    return bench.jobs(*overrides)[0].folder.read().rows


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("print('accuracy=0.67'); return size['depth'] / 3", [{"step": 0, "accuracy": 2 / 3}]),
        ("return {'accuracy': 1, 'n': 2, 'm': 'text'}", [{"step": 0, "accuracy": 1, "n": 2}]),
        ("print('epoch 4: accuracy=0.25')", [{"step": 4, "accuracy": 0.25}]),
        (
            "run.log(0, loss=3); run.log(5, loss=2); run.log(step=5, accuracy=1); return {'t': 4}",
            [{"step": 0, "loss": 3}, {"step": 5, "loss": 2, "accuracy": 1, "t": 4}],
        ),
        ("run.log(1, accuracy=0.5); return 0", [{"step": 1, "accuracy": 0.5}]),
        (
            "print('epoch 1: loss=0.25 accuracy=0.5'); return 0.25",
            [{"step": 1, "accuracy": 0.5, "loss": 0.25}],
        ),
        (
            "print('step 1 accuracy 0.50\\nstep 2 accuracy 0.67'); return 2 / 3",
            [{"step": 1, "accuracy": 0.5}, {"step": 2, "accuracy": 2 / 3}],
        ),
        ("print('epoch 1: accuracy=0.5'); return 0", [{"step": 1, "accuracy": 0.5}]),
    ],
)
def test_the_curve_is_what_it_logs_or_returns(bench, pool, body, rows):
    assert rows_of(bench, pool, f"def main(size, run): {body}") == rows


@pytest.mark.parametrize(
    ("body", "scores"),
    [
        ("print('epoch 1 accuracy 0.91'); return 0.5", [0.91, 0.5]),
        ("print('epoch 1 accuracy 0.91'); return {'accuracy': 0.5}", [0.91, 0.5]),
        ("print('epoch 1 loss 0.25'); return 0.25", [0.25]),
        ("[run.log(n % 2, accuracy=n) for n in range(4)]", [1, 3, 2]),
    ],
)
def test_the_answer_to_a_question_trains_nothing_again(bench, pool, tmp_path, body, scores):
    calls = tmp_path / "calls"
    bench.write(FUNCTION, switches={}, seeds=1)
    bench.script(f"def main(size, run): print(file=open({str(calls)!r}, 'a')); {body}", header="")
    [question] = bench.train_on(pool).values()
    for line, score in zip(re.findall(r"(?m)^ {6}(.*)", question), scores, strict=True):
        assert bench.train_on(pool, *shlex.split(line)) == {}
        assert bench.jobs(*shlex.split(line))[0].folder.read().rows[-1]["accuracy"] == score
    assert calls.read_text() == "\n"


def test_generators_are_seeded_whenever_their_library_is_imported(bench, pool):
    body = """
        import random
        AT_IMPORT = random.random()
        def main(size, run):
            import numpy
            assert (run.seed, run.device, run.should_stop) == (7, "cuda", False)
            assert (run.folder / "train.py").exists()
            return {"accuracy": random.random(), "numpy": numpy.random.rand(1)[0]}
    """
    [row] = rows_of(bench, pool, body, "device=cuda", seed=7)
    assert row["accuracy"] == random.Random(7).random()
    assert row["numpy"] == np.random.RandomState(7).rand()


@pytest.mark.slow
def test_torch_is_seeded_and_its_tensors_are_numbers(bench, pool):
    import torch

    body = "import torch\ndef main(size, run): run.log(1, accuracy=torch.rand(1))"
    [row] = rows_of(bench, pool, body, seed=7)
    assert row["accuracy"] == torch.rand(1, generator=torch.Generator().manual_seed(7)).item()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def main(sise=1): pass", "train.main takes no size. Did you mean sise?"),
        ("def main(size, lr): pass", "missing a required argument: 'lr'"),
        ("def mian(size): pass", "train has no function main. Did you mean mian?"),
        ("import nothing_of_the_kind", "No module named 'nothing_of_the_kind'"),
        ("def main(size): return {'acuracy': 1}", "accuracy was not logged. Did you mean acuracy?"),
        ("def main(size, run): run.log(1, accuracy='high')", "accuracy is 'high'"),
        ("def main(size, run): run.log(1, acc=1); return 2", "accuracy was not logged"),
        ("def main(size, run): run.log(0.5, accuracy=1)", "whole step"),
    ],
)
def test_a_mistake_is_named(bench, pool, body, cause):
    bench.write(FUNCTION, switches={}, seeds=1)
    bench.script(body, header="")
    assert cause in bench.train_on(pool).popitem()[1]


def test_a_function_that_is_asked_to_stop_saves_and_is_resumed(bench, pool):
    bench.write(FUNCTION | {"resume_args": {"first": 2}}, switches={}, seeds=1)
    body = """
        import time
        def main(size, run, first=1):
            run.log(first, accuracy=first)
            while first == 1 and not run.should_stop:
                time.sleep(0.01)
            open("saved", "x" if first == 1 else "r")
    """
    bench.script(body, header="")
    assert len(train(pool, bench.frozen("timeout=2"))) == 1
    assert bench.train_on(pool) == {}
    assert [row["accuracy"] for row in bench.jobs()[0].folder.read().rows] == [1, 2]


EPOCHS = """
def main(size, run):
    for epoch, (accuracy, val_loss) in enumerate([(0.5, 3), (0.7, 1), (0.9, 2), (0.3, 4)]):
        run.log(epoch, accuracy=accuracy, val_loss=val_loss)
"""


def test_one_run_serves_every_way_of_scoring_it(bench, pool):
    rows_of(bench, pool, EPOCHS)
    ways = {"select=val_loss": 0.7, "score=last": 0.3, "score=best": 0.9, "score=area": 0.6}
    for way, score in ways.items():
        results = load_results(*bench.arguments(f"task.{way}"))
        assert summarise(results.plan, results.runs)["score_mean"].item() == pytest.approx(score)


def test_a_score_that_is_given_once_cannot_be_selected(bench, pool):
    bench.write(FUNCTION, switches={}, seeds=1)
    bench.script(
        EPOCHS.replace("accuracy=accuracy, ", "") + "    return {'accuracy': 1}", header=""
    )
    (failure,) = bench.train_on(pool, "task.select=val_loss").values()
    assert "the two are not logged together" in failure


def test_a_question_about_more_output_than_is_kept_trains_nothing(bench, tmp_path, monkeypatch):
    for name, size in (("MAX_BYTES", 3000), ("_HEAD_BYTES", 500), ("_TAIL_BYTES", 500)):
        monkeypatch.setattr(f"ablate.training.scripts.process.{name}", size)
    body = f"""
        import time
        def main(size):
            print(file=open({str(tmp_path / "calls")!r}, "a"))
            for n in range(600):
                print("step", n % 300, "accuracy", n, flush=True)
                time.sleep(0.001)
    """
    bench.write(FUNCTION, switches={}, seeds=1)
    bench.script(body, header="")
    [question] = bench.train_here().values()
    assert "read.take=first" in question and bench.train_here("read.take=first") == {}
    rows = bench.jobs("read.take=first")[0].folder.read().rows
    assert [row["accuracy"] for row in rows] == list(range(300))
    assert (tmp_path / "calls").read_text() == "\n"
