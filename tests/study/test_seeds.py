"""Settings that follow the seed."""

import pytest
from omegaconf import OmegaConf

from ablate.errors import InputError
from tests.support.hydras import hydras, ours
from tests.support.lab import STUDY

SEEDS = [3, 5, 4]


@pytest.fixture
def resolver():
    """A user's own resolver, which returns its argument and notes each call."""
    calls = []

    def note(value):
        calls.append(value)
        return value

    OmegaConf.register_new_resolver("note", note, use_cache=True)
    yield calls
    OmegaConf.clear_resolver("note")


@pytest.mark.parametrize(
    "line",
    [
        "+optimizer.a=${..seed}",
        "+optimizer.a=${oc.select:seed,0}",
        "+optimizer.a=${.b} +optimizer.b=${seed}",
        "+optimizer.a='fold_${seed}.csv'",
        "+optimizer.a=[1,{b:${....seed}}]",
        "+optimizer.a='${${.b}}' +optimizer.b=seed",
        "+optimizer.a='${oc.decode:\"[${seed},1]\"}'",
        "+optimizer.a=${task.hints} task.hints.cells=${...seed}",
        "+optimizer.a='${oc.select:.rates.s${seed}}' +optimizer.rates={s3:1,s4:2,s5:3}",
        "task.hints.batch_size=${oc.select:seed}",
    ],
)
def test_any_interpolation_gives_each_seed_what_hydra_gives_it(lab, line):
    lab.write(base={"task": "copy"}, switches={}, seeds=SEEDS)
    expected = [hydras("task=copy", *line.split(), f"seed={seed}") for seed in SEEDS]
    assert [job.config.model_dump() for job in lab.jobs(*line.split())] == expected
    assert ours("task=copy", *line.split(), "seed=4") == expected[-1]


def test_only_what_reads_the_seed_is_resolved_again(lab, resolver):
    base = STUDY["base"] | {"model.fixed": "${note:fixed}", "model.split": "${note:${seed}}"}
    lab.write(base=base, switches={}, seeds=SEEDS)
    assert [job.config.model["split"] for job in lab.jobs()] == SEEDS
    assert resolver == ["fixed", *SEEDS]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.steps": "${..seed}"}, "the budget follows the seed"),
        ({"task.threshold": "${seed}"}, "the threshold follows the seed"),
        ({"model._target_": "toy.Net${seed}"}, "a `_target_` follows the seed"),
        ({"model.act": {"_target_": "toy.Act${seed}"}}, "a `_target_` follows the seed"),
        (
            {"threads": "${oc.select:model.by.s${seed}}", "model.by": {"s3": 1, "s5": 0}},
            "threads cannot be 0",
        ),
    ],
)
def test_what_all_seeds_must_share_is_refused(lab, change, message):
    lab.write(tasks={"sum": change}, seeds=SEEDS)
    with pytest.raises(InputError, match=message):
        lab.grid()
