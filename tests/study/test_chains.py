"""`before` and `after`: what is shared, what is trained again, and what is refused."""

import csv
import re
import shutil

import pytest

from ablate.errors import InputError
from ablate.launch.courier import Courier
from ablate.study.chains import every_stage
from ablate.training.runners import runner_for
from ablate.training.scripts.settings import variables
from ablate.training.status import status
from tests.support.history import History
from tests.support.staged import AFTER, BEFORE, Staged, sweep
from tests.support.tracking import client_for, runs_in


@pytest.fixture
def staged(tmp_path):
    with Staged(tmp_path) as staged:
        yield staged


def commands(spec):
    return [runner_for(stage).command() for stage in spec.chain]


def test_a_dry_run_tells_evaluating_from_training(staged):
    staged.write(switches={}, seeds=1)
    assert "1 run: 0 done, 1 to train." in staged.sweep_here("dry_run=true")
    sweep(staged)
    assert "0 done, 1 to evaluate." in staged.sweep_here("dry_run=true", "after.env.OTHER=1")


@pytest.mark.slow
def test_four_fine_tunings_of_five_seeds_train_five_pretrainings(staged):
    staged.write(switches={}, factors={"gain": [0, 1, 2, 3]}, seeds=5)
    assert "before: 5 runs, 5 to do. Sharing saves 15 of 20." in staged.sweep_here("dry_run=true")
    assert "model alone" not in staged.sweep_here()
    assert staged.started() == (5, 20, 20)
    with (staged.results / "toy" / "runs.csv").open() as table:
        scores = {(r["variant"], int(r["seed"])): float(r["final"]) for r in csv.DictReader(table)}
    assert scores == {(f"Toy gain={g}", s): 10 * g + s for g in range(4) for s in range(5)}

    shown = runs_in(client_for(staged.results))
    assert len(shown) == 45
    assert {run.info.status for run in shown.values()} == {"FINISHED"}
    for before, training, after in (spec.chain for spec in staged.jobs()):
        assert shown[after.run_id].data.tags["before"] == training.run_id
        assert shown[training.run_id].data.tags["before"] == before.run_id
        assert shown[before.run_id].data.tags["stage"] == "before"
        assert "result/score" in shown[after.run_id].data.metrics
        assert "result/score" not in shown[training.run_id].data.metrics


def test_adding_or_editing_an_evaluation_trains_nothing(staged):
    staged.write({"after": None, "task": {"metric": "reward"}})
    sweep(staged)
    assert (staged.started(), staged.finals()) == ((1, 2, 0), [0, 1])

    staged.write()
    sweep(staged)
    assert (staged.started(), staged.finals()) == ((0, 0, 2), [0, 10])
    sweep(staged, "task.metric=reward")  # which only the training logs
    assert (staged.started(), staged.finals("task.metric=reward")) == ((0, 0, 0), [0, 1])

    staged.stage("evaluate", end="print('reward: 7')")
    assert "a change to evaluate.py: 2 runs." in staged.run_here("status", "study=toy.yaml")
    sweep(staged, "task.metric=reward")
    assert (staged.started(), staged.finals("task.metric=reward")) == ((0, 0, 2), [7, 7])


def test_runs_go_stale_with_their_before_and_survive_a_move(staged, tmp_path, monkeypatch):
    monkeypatch.setattr("ablate.training.scripts.given.LARGEST_COPY", 0)
    staged.stage("finetune", start="args.model = os.path.realpath(args.model)")
    staged.write(switches={})
    sweep(staged)
    staged.results = shutil.move(staged.results, tmp_path / "moved")
    assert staged.stale() == []

    staged.stage("pretrain", end="save(5)")
    assert staged.stale() == ["pretrain.py"]
    sweep(staged, "stale=keep")
    assert not status(staged.jobs()[0]).is_outdated
    staged.started()
    staged.stage("evaluate", end="print('edited')")
    sweep(staged)
    assert staged.started() == (0, 0, 1), "What was kept stays kept."
    staged.stage("evaluate")
    sweep(staged, "stale=rerun")
    assert (staged.started(), staged.finals()) == ((1, 1, 1), [5])

    staged.stage("pretrain")
    sweep(staged)
    assert (staged.started(), staged.finals()) == ((0, 0, 0), [0]), "All three are brought back."


def test_a_before_that_is_set_aside_leaves_its_runs_stale_but_a_deleted_one_does_not(staged):
    staged.write({"after": None, "task": {"metric": "reward"}}, switches={})
    sweep(staged)
    aside = staged.jobs()[0].before.folder.set_aside()  # as a kill under stale=rerun may leave it
    assert staged.stale() == ["an earlier stage"]
    shutil.rmtree(aside)
    sweep(staged)
    assert (staged.stale(), staged.started()) == ([], (1, 1, 0))


def test_runs_wait_for_a_before_that_fails_and_diverge_with_one_that_does(staged):
    staged.stage("pretrain", start="sys.exit('no data')")
    assert list(sweep(staged)) == ["Toy on accuracy (before), seed 0"]
    assert (staged.started(), staged.states()) == ((1, 0, 0), ["waiting"] * 2)
    assert "(before), seed 0: it exited" in staged.run_here("status", "study=toy.yaml")

    staged.stage("pretrain", end="print('step 5 loss nan')")
    assert sweep(staged) == {}
    assert (staged.started(), staged.states()) == ((1, 0, 0), ["diverged"] * 2)


@pytest.mark.parametrize("largest_copy", [2**20, 0])
def test_a_run_that_writes_to_its_before_changes_it_for_no_other(staged, monkeypatch, largest_copy):
    monkeypatch.setattr("ablate.training.scripts.given.LARGEST_COPY", largest_copy)
    spoil = "open(args.model, 'a').write('9'); Path(args.model).with_name('new').touch()"
    staged.stage(
        "finetune", end=spoil + "; os.system(f'echo >> {args.model}')" * bool(largest_copy)
    )
    assert sweep(staged) == {}
    assert staged.finals() == [0, 10]
    out = staged.jobs()[0].chain[0].output / "out"
    assert {path.name: path.read_text() for path in out.iterdir()} == {"model.pt": "0"}


def test_a_large_file_that_another_program_changes_makes_its_stage_stale(staged, monkeypatch):
    monkeypatch.setattr("ablate.training.scripts.given.LARGEST_COPY", 0)
    staged.stage("finetune", end="os.system(f'echo >> {args.model}')")
    with pytest.raises(InputError, match=r"its model\.pt, which a run changed"):
        sweep(staged)
    assert staged.started() == (1, 1, 0)


def test_a_missing_file_of_a_stage_is_named_even_if_the_script_would_pass_over_it(staged):
    staged.write(switches={})
    [failure] = sweep(staged, "args.model=${before_dir}/best.pt").values()
    assert failure.startswith("${before_dir}/best.pt is missing. Toy on accuracy (before), seed 0")
    assert "wrote out/model.pt in" in failure
    assert staged.started() == (1, 0, 0)
    staged.put("evaluate.py", "print('accuracy: 1')")
    [failure] = sweep(staged, "after.args.model=${run_dir}/output").values()
    assert failure.startswith("${run_dir}/output is missing.")
    with pytest.raises(InputError, match=r"\(after\): Cannot find eval.py"):
        sweep(staged, "after.script=python eval.py", "args.gain=3")
    assert staged.started() == (0, 1, 0), "That was found before any training."


def test_stages_are_shared_where_their_settings_come_out_the_same(staged):
    before = BEFORE | {"before": {"script": "python prepare.py"}}
    switches = {"G": {"args.gain": 1}, "S": {"before.args.size": 1}, "E": {"after.args.gain": 1}}
    staged.write({"before": before}, switches=switches, seeds=3)
    names = [stage.stage for stage in every_stage(staged.jobs())]
    counts = {name: names.count(name) for name in names}
    assert counts == {"before.before": 1, "before": 6, "": 12, "after": 24}


@pytest.mark.parametrize("before", [{"args": {}}, {"seed": 4}])
def test_the_report_says_when_all_runs_descend_from_one_model(staged, before):
    staged.write({"before": BEFORE | before}, seeds=3)
    grid = staged.grid()
    assert len({spec.chain[0].run_id for spec in grid.runs}) == 1
    assert "the verdicts hold for that model alone." in grid.plan.remarks[-1]


def test_references_in_a_stage_start_at_the_top(staged, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token := "hf_" + "a1B2" * 8)
    after = AFTER | {"args": {"size": "${before.args.size}", "gain": "${args.gain}"}}
    before = {"script": "python pretrain.py", "args.size": 3, "env.KEY": "${oc.env:HF_TOKEN}"}
    staged.write({"before": before, "after": after, "args.gain": "${before.args.size}"})
    base, gain = staged.jobs()
    assert commands(base)[2] == "python evaluate.py --size=3 --gain=3"
    assert commands(gain)[2] == "python evaluate.py --size=3 --gain=1"
    line = (courier := Courier()).line_of(base)
    assert token not in line
    assert variables(courier.spec_of(line).chain[0].config) == {"KEY": token}


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"before.before": "${before}"}, "form a cycle"),
        ({"before": "${after}"}, "form a cycle"),
        ({"before.args.x": "${after_dir}/a"}, "form a cycle"),
        ({"before.args.x": "${after.args.x}", "after.args.x": "${before.args.x}"}, "form a cycle"),
        ({"before.after": AFTER}, "before: what comes after it is the run itself"),
        ({"after.before": BEFORE}, "after: it follows the run"),
        ({"before": None}, "needs a `before`"),
        ({"before": "python pretrain.py"}, "before holds a run's settings"),
        ({"after": {"args.x": 1}}, "after: it needs a `script` or a `function`"),
        ({"before.arg.x": 1}, "before: There is no setting arg. Did you mean args"),
        ({"before": {"scrip": "python pretrain.py"}}, "before: .*scrip"),
        ({"after.args.x": "${args.nothing}"}, "after: There is no setting args.nothing"),
        ({"task": None}, "after: Name the metric"),
    ],
)
def test_stages_that_cannot_work_are_refused(staged, base, message):
    staged.write(base)
    with pytest.raises(InputError, match=message):
        staged.jobs()


def test_a_stage_that_holds_itself_is_refused(staged):
    staged.study.write_text("base: &run {script: python finetune.py, before: *run}")
    with pytest.raises(InputError, match=r"itself|cycle"):
        staged.jobs()


def test_a_patch_shares_the_stages_that_do_not_read_it(staged, capsys):
    names = [f"{name}.py" for name in ("pretrain", "finetune", "evaluate")]
    history = History(staged.folder, {name: (staged.folder / name).read_text() for name in names})
    history.branch("big", {"pretrain.py": ("100 * args.size", "500")})
    history.branch("fine", {"finetune.py": ("10 * args.gain", "70")})
    history.branch("huge", {"pretrain.py": ("100 * args.size", "900")})
    switches = {name[0]: {"changes.idea": name} for name in ("big", "fine", "huge")}
    staged.write(switches=switches, design="add_one")
    assert sweep(staged) == {}
    assert (staged.started(), staged.finals()) == ((3, 4, 4), [0, 500, 70, 900])
    assert re.findall(r"Training (\d)", capsys.readouterr().out) == ["1", "3", "3"]
    assert not any(status(spec).is_stale for spec in staged.jobs())

    assert not staged.jobs("before.changes={}")[1].chain[0].overlay

    history.branch("strict", {"evaluate.py": ('"accuracy:", int', '"accuracy:", -1 + int')})
    staged.write(switches={"S": {"changes.idea": "strict"}, "F": switches["f"]}, design="add_one")
    sweep(staged)
    assert (staged.started(), staged.finals()) == ((0, 0, 1), [0, -1, 70])

    history.commit({"pretrain.py": ("import argparse", "import json, argparse")})
    assert all(status(spec).is_stale for spec in staged.jobs())


@pytest.mark.slow
def test_tuning_and_added_seeds_share_each_seeds_before(staged):
    tune = {"args.gain": [1, 2], "by": "val_loss", "seeds": 1}
    staged.write(switches={"E": {"env.MODE": 1}}, tune=tune, seeds={"max": 4})
    assert "Toy: args.gain=2" in staged.sweep_here()
    with (staged.results / "toy" / "runs.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [float(row["final"]) for row in rows] == [20 + int(row["seed"]) for row in rows]
    assert staged.started() == (1 + len(rows) // 2, 4 + len(rows), 4 + len(rows))
