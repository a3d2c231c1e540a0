"""`ablate compare`, on a script whose true gains are known."""

import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import ablate
from ablate.cli import main


def gain(name, value):
    return {"model.py": (f"{name} = 0", f"{name} = {value}")}


def runs_of(answer):
    return pd.read_csv(Path(answer["report"]) / "runs.csv")


def test_it_rules_on_each_revision_as_a_paired_test_does(project):
    project.branch("good", gain("A", 3))
    project.write(gain("B", -3))
    Path("../bad.patch").write_text(project.git("diff") + "\n")
    before = project.everything()
    arguments = "compare", "main", "good", "../bad.patch", ".", "seeds=3", "results_dir=../results"
    answer = project.ask(*arguments)

    assert project.everything() == before
    assert sorted(project.trained()) == [-3] * 3 + [0] * 3 + [3] * 3
    assert (answer["format_version"], answer["seeding"], answer["met"]) == (1, "reseed", None)
    assert "reseed=true" in project.said
    good, *bad = answer["comparisons"]
    assert [(each["variant"], each["verdict"]) for each in (good, *bad)] == [
        ("good", "helps"),
        ("../bad.patch", "hurts"),
        ("working tree", "hurts"),
    ]
    scores = runs_of(answer).pivot(index="seed", columns="variant", values="final")
    test = stats.ttest_rel(scores["good"], scores["main"])
    assert [good["low"], good["high"]] == pytest.approx(test.confidence_interval())
    assert (good["difference"], good["seeds"]) == (pytest.approx(-3, abs=0.3), 3)

    assert project.ask(*arguments) == answer
    assert main(["sweep", f"study={answer['study']}", "results_dir=../results"]) == 0
    assert project.trained() == []


@pytest.mark.slow
def test_a_loop_drops_after_one_run_and_never_uses_the_runs_that_selected(project):
    def propose(name, value, code):
        project.write(gain(name, value))
        answer = project.ask("compare", "HEAD", ".", "require=helps", code=code)
        assert project.ask("compare", "HEAD", ".", "require=helps", code=code) == answer
        project.git("add", "-A")
        project.git(*(["reset", "--hard"] if code else ["commit", "-m", "Keep"]))
        return answer["comparisons"][0], set(runs_of(answer)["seed"])

    poor, screen = propose("A", -1, code=3)
    assert (poor["status"], poor["verdict"], poor["seeds"]) == ("dropped", "open", 1)
    assert sorted(project.trained()) == [-1, 0]
    propose("A", -2, code=3)
    assert project.trained() == [-2]

    good, evidence = propose("A", 5, code=0)
    assert (good["verdict"], good["seeds"]) == ("helps", len(evidence))
    assert screen.isdisjoint(evidence)
    assert project.trained().count(5) == len(evidence) + 1

    _, later = propose("B", 5, code=0)
    assert later.isdisjoint(screen | evidence)
    assert project.git("ls-files").split() == ["NEWS.md", "model.py", "train.py"]


@pytest.mark.slow
def test_the_noise_of_earlier_calls_drops_a_gain_that_it_would_drown(project):
    project.commit({"train.py": ("model.gains()]", "model.gains()[:1]]")})  # B adds no noise.
    project.branch("noisy", gain("A", 1))
    project.branch("tiny", gain("B", 0.001))
    project.ask("compare", "main", "noisy", "seeds=[20,21,22,23,24,25]")
    project.trained()
    answer = project.ask("compare", "main", "tiny", "require=helps", code=3)
    assert answer["comparisons"][0]["difference"] == pytest.approx(-0.001)
    assert len(project.trained()) == 2


@pytest.mark.slow
def test_several_proposals_are_screened_together(project):
    for name, value in {"poor": -1, "good": 5}.items():
        project.branch(name, gain("A", value))
    answer = project.ask("compare", "main", "poor", "good", "require=helps", code=3)
    found = [(each["verdict"], each["status"]) for each in answer["comparisons"]]
    assert found == [("open", "dropped"), ("helps", "tested")]
    assert project.trained().count(-1) == 1


@pytest.mark.parametrize(
    ("value", "require", "status", "error"),
    [
        ("1 / 0", "helps", "crashed", "ZeroDivisionError"),
        ("float('nan')", "helps", "diverged", None),
        pytest.param("(", "helps", "crashed", "SyntaxError", marks=pytest.mark.slow),
        pytest.param("exit()", "helps", "crashed", "loss", marks=pytest.mark.slow),
        pytest.param("float('inf')", "helps", "diverged", None, marks=pytest.mark.slow),
        pytest.param("1 / 0", "no_worse", "crashed", "ZeroDivision", marks=pytest.mark.slow),
        pytest.param("float('nan')", "no_worse", "diverged", None, marks=pytest.mark.slow),
    ],
)
def test_a_proposal_that_fails_is_not_accepted_and_is_no_bad_input(
    project, value, require, status, error
):
    project.write(gain("A", value))
    answer = project.ask("compare", "HEAD", ".", f"require={require}", "within=1", code=3)
    [found] = answer["comparisons"]
    assert (answer["met"], answer["error"], found["status"]) == (False, None, status)
    assert error in found["error"] if error else found["error"] is None


@pytest.mark.slow
def test_a_proposal_that_cannot_start_has_failed_only_if_the_base_runs(project):
    project.write({"train.py": None})
    answer = project.ask("compare", "HEAD", ".", "require=helps", code=3)
    assert "train.py" in answer["comparisons"][0]["error"]
    misspelt = "script=python trian.py", "metric=loss"
    project.ask("compare", "HEAD", ".", "require=helps", usual=misspelt, code=2)


@pytest.mark.slow
def test_no_secret_is_stored_or_makes_a_new_call(project):
    project.write(gain("A", 1))
    for value in ("open-sesame-1", "open-sesame-2"):
        secrets = f"env.API_TOKEN={value}", f"env.DOOR=x{value}", "secrets=[DOOR]"
        project.ask("compare", "HEAD", ".", "seeds=1", *secrets)
    assert not any(b"open-sesame" in content for content in project.everything().values())
    assert (len(project.trained()), len([*Path("results/compare.history").iterdir()])) == (2, 1)


@pytest.mark.slow
def test_a_gain_does_not_excuse_a_crash_on_one_seed(project):
    on_seed_0 = f"assert random.random() != {random.Random(7).random()}\nnoise = "
    project.write(gain("A", 5) | {"train.py": ("noise = ", on_seed_0)})
    answer = project.ask("compare", "HEAD", ".", "require=helps", code=3)
    assert answer["comparisons"][0]["status"] == "crashed"
    assert 5 in project.trained()


@pytest.mark.slow
def test_a_failing_base_or_an_unrequired_failure_exits_with_1(project):
    project.branch("broken", gain("A", "1 / 0"))
    answer = project.ask("compare", "broken", "main", "require=helps", code=1)
    assert answer["met"] is False and "ZeroDivisionError" in answer["error"]
    answer = project.ask("compare", "main", "broken", code=1)
    assert answer["comparisons"][0]["status"] == "crashed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "within", "code"),
    [
        (gain("A", 0.01), 2, 0),
        (gain("A", -1), 3, 0),
        (gain("A", -3), 1, 3),
        (gain("A", 1e-9), 1e-3, 3),
        ({"NEWS.md": "1\n"}, 1e-3, 0),
    ],
)
def test_no_worse_is_shown_within_the_margin(project, change, within, code):
    project.write(change)
    arguments = "require=no_worse", f"within={within}", "seeds=4"
    assert project.ask("compare", "HEAD", ".", *arguments, code=code)["met"] is (code == 0)


@pytest.mark.parametrize(
    "more", [[], pytest.param(["tune.env.X=[1,2]", "tune.by=val_loss"], marks=pytest.mark.slow)]
)
def test_a_change_to_docs_and_comments_costs_one_run_of_the_base(project, more):
    project.commit({"train.py": ("step {step}: ", "step {step}: val_loss=1 ")})
    project.write({"NEWS.md": "1\n", "model.py": ("A = 0", "A = 0  # the first")})
    asked = "compare", "HEAD", ".", "require=no_worse", "within=1", *more
    assert project.ask(*asked)["comparisons"][0]["status"] == "same code"
    assert len(project.trained()) == 1 or more
    project.write({"plot.py": "import model"})
    project.git("add", "plot.py")
    assert project.ask(*asked)["comparisons"][0]["status"] == "same code"
    assert project.trained() == []


@pytest.mark.slow
def test_a_document_that_the_script_reads_is_no_idle_change(project):
    project.commit(gain("A", "int(open('NEWS.md').read())"))
    project.write({"NEWS.md": "2\n"})
    assert project.ask("compare", "HEAD", ".", "seeds=1")["comparisons"][0]["status"] == "tested"
    assert sorted(project.trained()) == [0, 2]


@pytest.mark.slow
def test_proposals_that_differ_in_a_file_that_is_read_unseen_share_no_run(project):
    unseen = "int(__import__('os').popen('cat $(echo tab)le*').read())"
    project.commit(gain("A", unseen) | {"table.h": "0"})
    for value in (1, 2):
        project.write({"table.h": str(value)})
        project.ask("compare", "HEAD", ".", "seeds=1")
    assert sorted(project.trained()) == [0, 1, 2]


@pytest.mark.slow
def test_a_count_of_seeds_is_the_cap_of_a_loop(project):
    project.write(gain("A", -1))
    answer = project.ask("compare", "HEAD", ".", "require=helps", "seeds=5", code=3)
    assert (answer["comparisons"][0]["status"], len(project.trained())) == ("dropped", 2)


def test_the_same_code_costs_no_run(project):
    same = "compare", "HEAD", "."
    [found] = project.ask(*same, "require=helps", code=3)["comparisons"]
    assert (found["status"], found["difference"], found["seeds"]) == ("same code", 0, 0)
    assert project.ask(*same, "require=no_worse", "within=1")["met"]
    assert project.trained() == []


OPTION = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--seed', type=int)\n"


@pytest.mark.parametrize(
    ("first", "more", "seeding"),
    [
        ("HEAD~", [], "--seed"),
        ("HEAD~2", [], "reseed"),
        ("HEAD~", ["args.seed=3"], "reseed"),
        ("HEAD~", ["env.SEED=${seed}"], "as given"),
    ],
)
def test_the_seed_is_passed_if_every_side_takes_it(project, first, more, seeding):
    project.commit({"train.py": ("random.seed(7)", f"{OPTION}random.seed(p.parse_args().seed)")})
    project.commit(gain("A", 1))
    project.write({"train.py": "The working tree does not count."})
    assert project.ask("compare", first, "HEAD", "dry_run=true", *more)["seeding"] == seeding
    assert ("--seed=0" in project.said) == (seeding == "--seed")
    assert not Path("results").exists()


@pytest.mark.slow
def test_a_study_gives_its_settings_and_a_cap_but_not_its_switches(project):
    project.branch("idea", gain("A", 1e-9))
    study = "base: {script: python train.py, task: {metric: loss}}\nseeds: 4\n"
    project.write({"mine.yaml": study + "switches: {b: {constants.B: 9}}\n"})
    [found] = project.ask("compare", "main", "idea", "study=mine.yaml", usual=())["comparisons"]
    assert (found["verdict"], found["seeds"], len(project.trained())) == ("open", 4, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("main", "Name a base and what to compare with it"),
        ("main idae", "Did you mean idea?"),
        ("main idea idea", "idea is named twice"),
        ("main --output=x", "--output=x is no revision"),
        ("main absent.patch", "no patch file"),
        ("main wrong.patch", "does not apply to model.py"),
        ("main idea require=better", "'helps' or 'no_worse'"),
        ("main idea require=no_worse", "add within="),
        ("main idea require=helps seeds.hours=1", "Use seeds.max"),
        ("main idea require=helps seeds=2", "at least 3 seeds"),
        ("main idea require=helps seeds=screen", "Remove seeds=screen"),
        ("main idea results_dir=NEWS.md/results", "NEWS.md"),
        ('main idea script=python"train.py', "quot"),
        ("main idea requir=helps", "Did you mean require?"),
        ("main idea commit=idea", "Remove commit="),
        ("main idea switches.a.args.b=1", "The revisions are the variants"),
        ("main idea launcher=slurm launcher.wait=false", "Remove launcher.wait"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(project, arguments, message):
    project.branch("idea", gain("A", 1))
    project.write({"wrong.patch": "--- a/model.py\n+++ b/model.py\n@@ -1 +1 @@\n-Z = 0\n+Z = 1\n"})
    answer = project.ask("compare", *arguments.split(), code=2)
    assert message in answer["error"] and answer["comparisons"] == []
    assert project.said.splitlines()[-1] == f"error: {answer['error']}"
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["metric=loss"], "Say what to run"),
        (["script=python train.py --rate=1,2"], "metric=val_loss"),
        (["script=python train.py", "metric=loss"], "needs a git repository"),
    ],
)
def test_what_is_missing_is_named(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ablate.InputError, match=message):
        ablate.compare("main", "idea", *settings)


@pytest.mark.slow
def test_a_real_process_prints_only_json_and_repeats_without_heavy_libraries(project):
    project.write(gain("A", 5))
    arguments = ["compare", "HEAD", ".", "script=python train.py", "metric=loss", "format=json"]
    command = [sys.executable, "-X", "importtime", "-m", "ablate", *arguments, "require=helps"]
    first, again = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, again.returncode) == (0, 0), first.stderr[-2000:]
    assert first.stdout == again.stdout and first.stdout.count("\n") == 1
    imported = {line.rpartition("| ")[2].strip() for line in again.stderr.splitlines()}
    assert "pandas" in imported and imported.isdisjoint({"matplotlib", "mlflow", "torch"})
