"""Reports of studies with `tune` or `seeds: auto`, read again as sources."""

import pytest

from ablate.analysis.results.folder import write_folder
from ablate.analysis.results.sources import read_sources
from ablate.config.adaptive import Looks, TunedTask, Tuning
from ablate.errors import InputError
from tests.support.simulation import BY_FINAL, named_plan, results_from, simulate

LOW, HIGH = [[0.1], [0.2]], [[0.2], [0.1]]


def tuning(**outcomes):
    tuned = TunedTask(by="val_error", direction="min", reading="last", outcomes=outcomes)
    return Tuning(trials=[{"lr": 1}, {"lr": 2}], seeds=[99], tasks={"copy": tuned})


def plan_of(names="AB", **fields):
    return named_plan(names, 3, BY_FINAL, **fields)


def stored(folder, plan, curve=None):
    folder.mkdir()
    write_folder(results_from(plan, curve) if curve else simulate(plan, {}), folder)
    return folder


@pytest.mark.parametrize(
    ("swept", "judged", "message"),
    [
        ({"looks": Looks(at=[3, 5], level=0.03)}, {}, "as if their number were fixed"),
        ({"tuning": tuning(A=LOW, B=LOW)}, {}, "not tuned as the study is"),
        ({}, {"tuning": tuning()}, "not tuned as the study is"),
    ],
)
def test_a_study_cannot_forget_how_stored_runs_were_chosen(tmp_path, swept, judged, message):
    with pytest.raises(InputError, match=message):
        read_sources([stored(tmp_path / "a", plan_of(**swept))], plan_of(**judged))


def test_a_study_takes_each_variants_choice_from_the_source_that_has_it(tmp_path):
    first = stored(tmp_path / "a", plan_of("A", tuning=tuning(A=LOW)))
    second = stored(tmp_path / "b", plan_of("B", tuning=tuning(B=HIGH)))
    merged = read_sources([first, second], plan_of(tuning=tuning())).plan.tuning
    assert [merged.chosen(name, "copy") for name in "AB"] == [{"lr": 1}, {"lr": 2}]


@pytest.mark.parametrize("plan", [None, plan_of(tuning=tuning())])
def test_seeds_that_were_trained_at_different_choices_are_not_pooled(tmp_path, plan):
    first = stored(tmp_path / "a", plan_of(tuning=tuning(A=LOW, B=LOW)))
    later = plan_of(tuning=tuning(A=LOW, B=HIGH)).model_copy(update={"seeds": [3, 4, 5]})
    with pytest.raises(InputError, match="Tuning chose otherwise on copy"):
        read_sources([first, stored(tmp_path / "b", later)], plan)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("ends_at_cap", [True, False])
def test_the_source_that_went_furthest_says_how_the_study_ended(tmp_path, order, ends_at_cap):
    def report(seeds, **ending):
        allotted = {"copy": dict.fromkeys("AB", seeds)}
        looks = Looks(at=[3, 5, 8], level=0.03, allotted=allotted, **ending)
        plan = named_plan("AB", seeds, BY_FINAL, looks=looks)
        return stored(tmp_path / str(seeds), plan, lambda v, _, seed, at: (ord(v) + seed) / at)

    earlier = report(3, hours=1, is_out_of_hours=not ends_at_cap)
    later = report(5, hours=2, is_out_of_hours=ends_at_cap)
    looks = read_sources([earlier, later][::order], None).plan.looks
    assert (looks.hours, looks.is_out_of_hours) == (2, ends_at_cap)
