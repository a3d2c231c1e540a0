"""Running out of memory, with the exception and the words that torch raises."""

import pytest

from ablate.study.sweep import preflight
from ablate.training.status import status
from tests.support.lab import train

MESSAGE = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 22.05 GiB"
RAISE = f"raise torch.OutOfMemoryError({MESSAGE!r})"
OPENING = "it ran out of GPU memory, asking for 2.00 GiB more."
PLACES = {
    "building": ("        self.width = width\n", "True"),
    "training": ("        fault = self.faults", "self.training"),
    "evaluation": ("        fault = self.faults", "not self.training"),
}


def exhaust_wide_models(lab, place):
    line, condition = PLACES[place]
    width = "width" if place == "building" else "self.width"
    lab.edit(line, f"        if {width} == 8 and {condition}: {RAISE}\n{line}")


@pytest.mark.parametrize(
    "place", ["building", *(pytest.param(p, marks=pytest.mark.slow) for p in list(PLACES)[1:])]
)
def test_it_fails_that_cell_alone_and_says_what_to_lower(lab, pool, capfd, place):
    exhaust_wide_models(lab, place)
    jobs = lab.jobs("study.seeds=1")
    preflight(pool, {job.label: job for job in jobs}, "here")
    failures = train(pool, jobs)
    advice = (
        f"{OPENING} Lower train.batch_size, and raise train.accumulate to keep the effective "
        "batch; or set train.precision=bfloat16."
    )
    assert failures == {"Toy-W on Sum, seed 0": advice}
    assert [status(job).state for job in jobs] == ["finished", "failed"]
    assert jobs[1].folder.read_result().error == advice
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
def test_a_dry_run_and_a_single_run_say_so_too(lab):
    exhaust_wide_models(lab, "building")
    assert f"Toy-W on Sum will fail: {OPENING}" in lab.sweep("dry_run=true")
    lab.edit("width: int = 4", "width: int = 8")
    lab.code.write_text(
        lab.code.read_text() + "\ndef net(input_size, output_size, **_): Net(1, 1)\n"
    )
    output = lab.run("train", "model=lstm", "model._target_=toy.net", "task=copy", code=1)
    assert OPENING in output
    assert "Traceback" not in output


@pytest.mark.slow
def test_a_script_fails_alone_and_holds_back_no_other_seed(bench, pool, capfd):
    bench.write({"args": {"seed": "${seed}", "batch-size": 8}}, switches={})
    body = f"""
        if "--seed=0" in sys.argv:
            import torch
            {RAISE}
        print("epoch 1: accuracy=0.5")
    """
    bench.script(body, header="import sys\n")
    [summary] = bench.train_on(pool, "runs_per_device=3").values()
    assert summary == f"{OPENING} Lower runs_per_device from 3. Or lower args.batch-size."
    assert bench.states() == ["failed", "finished"]
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("lines", "opening"),
    [
        (["RuntimeError: CUDA error: out of memory", "For debugging consider"], "it ran out of"),
        (
            [f"[rank0]: torch.OutOfMemoryError: {MESSAGE}", *["-"] * 60, "x.ChildFailedError: "],
            f"{OPENING} Lower its batch size.",
        ),
        ([f"Halving the batch after: {MESSAGE}", "KeyError: 'x'"], "it exited"),
    ],
)
def test_only_a_scripts_last_error_counts(bench, pool, lines, opening):
    bench.write(switches={}, seeds=1)
    bench.script(f"print(*{lines!r}, sep='\\n'); sys.exit(1)")
    [summary] = bench.train_on(pool).values()
    assert summary.startswith(opening)


@pytest.mark.slow
def test_a_resumed_script_keeps_its_checkpoint(bench, pool):
    bench.write({"resume_args": {"resume": "saved"}}, switches={}, seeds=1)
    bench.script(f"args.resume or Path('saved').touch(); sys.exit({MESSAGE!r})")
    for _ in range(2):
        [summary] = bench.train_on(pool).values()
        assert summary.startswith(OPENING)
    assert not (bench.results / "set-aside").exists()
