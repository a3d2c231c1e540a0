"""`ablate clean`: what it frees, and all that it must leave."""

import os
import shutil
from contextlib import chdir

import pytest

from ablate import load_results
from ablate.runs.sweeps import under_way
from tests.cli.test_working_day import ask
from tests.support.bench import REPORT, Bench
from tests.support.lab import Lab, carry
from tests.support.staged import Staged, sweep
from tests.support.tracking import mirror

SAVES = 'Path("model.pt").write_bytes(bytes(1000))\nPath("notes.txt").touch()\n' + REPORT


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench, chdir(bench.folder):
        bench.write(seeds=1)
        bench.script(SAVES)
        sweep(bench)
        yield bench


def files_in(folder):
    return {p for p in folder.rglob("*") if p.is_file() and "locks" not in p.parts}


def spared(*arguments, kind=None):
    items = ask("clean", *arguments)["items"]
    return {each["run"] for each in items if kind in (None, each["kind"])}


def test_nothing_goes_without_yes_and_then_just_what_was_listed(bench):
    bench.write(
        {"args": {"seed": "${seed}", "resume": "x"}}, seeds=1
    )  # The first runs have no study.
    sweep(bench)
    bench.script(SAVES + "print()\n")
    sweep(bench, "stale=rerun")
    before, runs = files_in(bench.folder), load_results().runs

    listed = ask("clean")
    assert files_in(bench.folder) == before and not listed["deleted"]
    kinds = [each["kind"] for each in listed["items"] if each["kind"] != "code"]
    assert kinds == [*["checkpoints"] * 2, *["runs"] * 2, *["set-aside"] * 2]
    sizes = {path: path.stat().st_size for path in before}
    assert ask("clean", "yes=true")["items"] == listed["items"]
    gone = before - files_in(bench.folder)
    assert sum(sizes[path] for path in gone) == listed["bytes"]
    assert len(list(bench.results.glob("runs/*/work/notes.txt"))) == 2
    assert load_results().runs.equals(runs) and ask("clean")["items"] == []
    assert sweep(bench, "study.seeds=2") == {}, "It makes its copies of the code anew."


def test_the_runs_of_other_overrides_and_of_a_study_that_has_moved_stay(bench):
    sweep(bench, "args.resume=x")
    assert not spared(kind="runs") and len(spared(kind="checkpoints")) == 4
    assert len(spared("only.variants=Toy-W")) == 1 and spared("what=code") == {None}
    bench.study.rename(bench.outside / "toy.yaml")
    assert spared() == {None} and "that file is not here" in ask("clean")["remarks"][0]
    next(bench.results.glob("studies/*/*.json")).write_text("{")
    assert not spared()


def test_what_is_the_user_s_stays(bench):
    plain, wide = (spec.folder for spec in bench.jobs())
    mine = [plain / "work/mine.pt", wide / "moved.pt", bench.results / "runs/notes/a.pt"]
    mine += [bench.results / "code.copies/files/mine", bench.outside / "real.pt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    os.utime(mine[1], (0, 0))
    (wide / "work/model.pt").unlink()
    (wide / "work/model.pt").symlink_to(mine[-1])
    assert spared("yes=true", kind="checkpoints") == {plain.run_id}
    shutil.rmtree(bench.results / "studies")
    assert len(ask("clean", "yes=true")["remarks"]) == 2
    assert all(path.read_text() == "mine" for path in mine)


def test_what_a_sweep_or_another_run_needs_stays(bench):
    plain, wide = bench.jobs()
    bench.script(f"args.resume and open(args.resume).read()\n{SAVES}")
    sweep(bench, "stale=rerun")
    sweep(bench, f"args.resume={wide.folder / 'work/model.pt'}", "only.variants=Toy")
    assert plain.run_id in spared(kind="checkpoints")
    assert wide.run_id not in spared(kind="checkpoints")
    with under_way(bench.results), plain.folder.claim():
        assert [each["kind"] for each in ask("clean", "yes=true")["items"]] == ["checkpoints"]
    assert (plain.folder / "work/model.pt").exists()


@pytest.mark.slow
def test_earlier_stages_keep_their_checkpoints(tmp_path):
    with Staged(tmp_path) as staged, chdir(staged.folder):
        sweep(staged)
        saved = set(staged.results.glob("runs/**/*.pt"))
        ask("clean", "yes=true")
        assert saved and all(path.exists() for path in saved)


def test_the_built_in_loop_keeps_weights_that_it_will_go_on_from(tmp_path):
    with Lab(tmp_path) as lab, chdir(lab.folder):
        lab.write(seeds=1)
        sweep(lab)
        plain, wide = lab.jobs()
        mirror(lab)
        sweep(lab, "only.variants=Toy")
        shutil.rmtree(lab.results / "studies")
        sweep(lab, "train.steps=50", "only.variants=Toy")  # which leaves the wide one unfinished
        items = ask("clean", "yes=true", "what=checkpoints")["items"]
        assert [each["run"] for each in items] == [plain.run_id] * 2, "with MLflow's copy"
        assert (wide.folder / "checkpoint.pt").exists()
        assert ask("status")["states"] == {"finished": 1, "paused": 1}
        assert carry(lab.jobs("train.steps=60")[0]) == "finished", "It starts afresh."
