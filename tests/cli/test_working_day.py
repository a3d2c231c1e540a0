"""`status`, `show`, `log`, `stop` and `again=true`, on a study that a command has to find."""

import io
import json
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import chdir, redirect_stderr, redirect_stdout

import pytest

from ablate.cli import main
from ablate.cli.log import _Tail
from ablate.launch.progress import describe_ending
from ablate.runs.stops import ask_to_stop, stopped_runs
from ablate.study import in_shares
from ablate.study.collect import collect
from ablate.training.status import status
from tests.support.bench import REPORT, Bench
from tests.support.lab import Lab, carry, finish, wait_until
from tests.support.staged import Staged, sweep
from tests.support.tracking import mirror, mirror_of, runs_in

HANGS = 'time.sleep(600 * (args.wide and os.path.exists(f"{OUTSIDE}/hang")))\n'


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench, chdir(bench.folder):
        yield bench


@pytest.fixture
def staged(tmp_path):
    with Staged(tmp_path) as staged, chdir(staged.folder):
        yield staged


def ask(*arguments, code=0):
    """Run a command with `format=json`, and return the one object that it prints."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        assert main([*arguments, "format=json"]) == code, err.getvalue()
    answer = json.loads(out.getvalue())
    assert answer["format_version"] == 1 and bool(answer["error"]) == bool(code)
    return answer


def test_the_only_study_is_found_as_it_was_swept_from_anywhere(bench, tmp_path):
    assert "holds no study" in ask("status", code=2)["error"]
    sweep(bench, "study.seeds=1", "args.resume=x", "env.HF_TOKEN=hf_abcdefgh12345678")
    scores = [(run["variant"], run["score"]) for run in ask("status")["runs"]]
    assert scores == [("Toy", 0.5), ("Toy-W", 0.75)]
    assert ask("status", "study.seeds=3")["states"] == {"finished": 2, "waiting": 4}
    assert ask("status", "study=toy.yaml")["done"] == 0, "A study file takes no stored override."
    with chdir(tmp_path):
        assert ask("status", "results_dir=project/results", "only.variants=Toy")["done"] == 1
    assert "had a secret" in ask("sweep", "again=true", code=2)["error"]

    bench.study = shutil.copy(bench.study, bench.folder / "other.yaml")
    sweep(bench, "study.seeds=1", "only.variants=Toy")
    assert "study=other\n  study=toy" in ask("status", code=2)["error"]
    assert ask("status", "study=toy")["done"] == 2


@pytest.mark.slow
def test_a_study_that_was_built_in_python_is_found_too(bench, in_process):
    from ablate import Study

    base = {"script": "python train.py", "args": {"seed": "${seed}"}, "task.metric": "accuracy"}
    study = Study("Net", base=base | {"env.HF_TOKEN": "hf_abcdefgh12345678"}, seeds=3)
    study.run("study.seeds=1")
    assert [run["score"] for run in ask("status")["runs"]] == [0.5]
    assert not any(b"hf_abc" in path.read_bytes() for path in bench.results.glob("studies/*/*"))


def test_show_gives_the_command_the_source_of_the_score_and_why_a_run_is_stale(bench):
    bench.script('open("data.txt").read()\n' + REPORT)
    bench.put("data.txt", "old")
    sweep(bench, "study.seeds=1")
    bench.put("data.txt", "newer")
    wide = bench.jobs()[1].run_id
    shown = ask("show", wide[:-4])
    assert shown == ask("show", "only.variants=Toy-W")
    assert shown["command"] == "python train.py --seed=0 --wide"
    assert shown["settings"]["args"] == {"seed": 0, "wide": True}
    assert sorted(shown["inputs"]) == ["data.txt", "train.py"]
    assert shown["source"] == "output.log:1: epoch 1: accuracy=0.75"
    assert shown["why_stale"] == ["data.txt has changed"]
    assert "Stale      data.txt has changed" in bench.run_here("show", wide)
    assert "2 ids start with train-s0" in ask("show", "train-s0", code=2)["error"]
    assert "That leaves 2 runs" in ask("log", code=2)["error"]
    assert "has a run nope" in ask("show", "nope", code=2)["error"]

    bench.study.unlink()
    assert ask("log", wide)["text"] == "epoch 1: accuracy=0.75\n"
    assert (ask("show", wide)["study"], ask("show", wide)["score"]) == (None, 0.75)


def test_what_show_prints_repeats_a_run_whose_constant_was_changed(bench):
    bench.script('SCORE = 0.5\nprint(f"epoch 1: accuracy={SCORE}")\n')
    bench.write(seeds=1, switches={"high": {"constants.SCORE": 0.9}})
    sweep(bench)
    shown = ask("show", bench.jobs()[1].run_id)
    assert f"Its code   {shown['checkout']}" in bench.run_here("show", shown["id"])
    subprocess.run(clone := shlex.split(shown["checkout"]), check=True, capture_output=True)
    by_hand = subprocess.check_output(
        [sys.executable, *shown["command"].split()[1:]], cwd=clone[-1]
    )
    assert by_hand == b"epoch 1: accuracy=0.9\n"


def test_an_evaluation_that_will_be_repeated_is_waiting(tmp_path):
    with Staged(tmp_path) as staged:
        staged.write(seeds=1, switches={})
        sweep(staged)
        (spec,) = staged.jobs()
        script = staged.folder / spec.config.script.split()[-1]
        script.write_text(script.read_text() + "\nEDITED = True\n")
        assert status(staged.jobs()[0]).state == "waiting"


def test_the_log_of_the_built_in_loop_has_its_evaluations_and_its_traceback(tmp_path):
    lab = Lab(tmp_path)
    lab.misbehave(width_8="raise")
    sweep(lab, "study.seeds=1")
    good, bad = (ask("log", *lab.arguments(), spec.run_id)["text"] for spec in lab.jobs()[:2])
    assert [line.partition(":")[0] for line in good.splitlines()] == [
        f"step {step}" for step in (10, 20, 30, 40)
    ]
    assert "toy.py" in bad and bad.endswith("ZeroDivisionError: the toy broke\n")


def test_a_log_is_followed_through_a_cut_a_split_letter_and_a_new_start(tmp_path):
    tail, lines = _Tail(log := tmp_path / "log"), "".join(f"{n}\n" for n in range(500))
    assert tail.new() == ""
    log.write_bytes(lines.encode() + "é".encode()[:1])
    assert tail.new() == lines
    log.write_text(f"0\n[cut]\n{lines[-600:]}é next\n")
    assert (tail.new(), tail.new()) == ("é next\n", "")
    log.write_text("anew\n")
    assert tail.new() == "anew\n"


def test_follow_goes_on_until_the_run_has_ended(bench):
    bench.write(seeds=1, switches={})
    sweep(bench)
    (spec,), texts = bench.jobs(), []
    follower = threading.Thread(target=lambda: texts.append(ask("log", "follow=true")["text"]))
    with spec.folder.claim():
        follower.start()
        follower.join(0.5)
        assert follower.is_alive()
        with (spec.folder / "output.log").open("a") as log:
            log.write("more\n")
    follower.join()
    assert texts == ["epoch 1: accuracy=0.5\nmore\n"]


@pytest.mark.slow
def test_stop_ends_running_and_waiting_runs_and_the_next_sweep_takes_them_up(bench):
    # It ends well when it is asked to, with a curve that would pass for a whole one.
    polite = "import signal\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
    bench.script(polite + 'print("epoch 0: accuracy=0.99", flush=True)\n' + HANGS + REPORT)
    (bench.outside / "hang").touch()
    process = bench.start_sweep("workers=1")
    wait_until(lambda: bench.jobs()[1].folder.read_live().curves, process)
    running = ask("status")["runs"][1]
    assert (running["state"], running["latest"], running["score"]) == ("running", 0.99, None)
    assert f"{running['id']} on {running['host']}" in bench.run_here("status")

    assert [run["seed"] for run in ask("stop", "only.variants=Toy-W")["runs"]] == [0, 1]
    assert "Stopped, and so unfinished: 2 runs" in finish(process)
    assert bench.states() == ["finished", "stopped", "finished", "stopped"]
    runs = collect(bench.grid()).runs.query("variant == 'Toy-W'")
    assert runs["ending"].tolist() == ["stopped", ""] and runs["final"].isna().all()
    assert runs_in(mirror(bench))[running["id"]].data.tags["outcome"] == "stopped"

    (bench.outside / "hang").unlink()
    assert sweep(bench, "stale=keep") == {} and not stopped_runs(bench.results)
    assert bench.finals()[1::2] == [0.75, 0.75 + 1 / 64]


def test_a_stop_holds_for_the_stages_that_a_sweep_has_yet_to_submit(staged):
    _, gained = staged.jobs()
    request = f"{staged.results}/runs.stopped/{gained.training.run_id}.json"
    staged.stage(
        "pretrain", end=f"os.makedirs({request.rpartition('/')[0]!r}); open({request!r}, 'w')"
    )
    assert sweep(staged) == {}
    assert staged.started() == (1, 1, 1)
    assert [run["state"] for run in ask("status", "only.variants=Toy-G")["runs"]] == [
        *("finished", "stopped", "waiting")
    ]


def test_stop_spares_a_stage_that_another_run_needs(staged):
    mirror_of(staged)
    plain, gained = staged.jobs()
    ask("stop", "study=toy.yaml", "only.variants=Toy-G")
    assert stopped_runs(staged.results) == {gained.run_id, gained.training.run_id}
    ask("stop", "study=toy.yaml", "only.variants=Toy")
    assert stopped_runs(staged.results) >= {stage.run_id for stage in plain.chain}


def test_a_sweep_takes_up_only_the_stopped_runs_that_it_includes(bench):
    plain, wide = (spec.run_id for spec in bench.jobs()[:2])
    ask_to_stop(bench.results, [plain, wide])
    sweep(bench, "only.variants=Toy", "only.seeds=0")
    assert bench.states() == ["finished", "stopped", "waiting", "waiting"]


def test_again_sets_the_chosen_runs_aside_for_good_and_trains_them_anew(bench):
    bench.write(seeds=1)
    bench.script("score = time.time()\n" + REPORT)
    sweep(bench)
    old = bench.curves()[bench.jobs()[1].run_id]
    first = bench.finals()
    again = "sweep", "again=true", "only.variants=Toy-W"
    assert "would set aside 1 run" in bench.run_here(*again, "dry_run=true")
    with bench.jobs()[1].folder.claim():
        assert "are running or queued" in bench.run_here(*again, code=2)
    assert not (bench.results / "set-aside").exists()

    bench.run_here(*again)
    second = bench.finals()
    assert second[0] == first[0] and second[1] > first[1]
    assert [p.read_bytes() for p in bench.results.glob("set-aside/*/metrics.jsonl")] == [old]
    # Its inputs come back after an edit, and with them the second training, never the first.
    bench.code.write_text((code := bench.code.read_text()) + "print()\n")
    sweep(bench, "stale=rerun")
    bench.code.write_text(code)
    assert bench.finals() == second
    shutil.rmtree(bench.jobs()[1].folder.path)
    assert status(bench.jobs()[1]).is_stale


@pytest.mark.slow
def test_again_repeats_a_training_with_its_evaluation_and_a_named_stage_alone(staged):
    sweep(staged)
    staged.started()
    staged.run_here("sweep", "again=true", "only.variants=Toy-G")
    assert staged.started() == (0, 1, 1)
    first = staged.jobs()[0].chain[0].run_id
    assert "makes 4 later stages stale" in staged.run_here("sweep", "again=true", f"run={first}")
    assert staged.started() == (1, 0, 0)
    assert [bool(run["stale"]) for run in ask("status")["runs"]] == [False, *[True] * 4]


def test_a_run_that_meets_its_threshold_only_at_the_end_is_not_called_unsolved(tmp_path):
    lab = Lab(tmp_path)
    spec = lab.jobs("task.threshold=10.0", "train.steps=20")[0]
    carry(spec)
    assert describe_ending(status(spec)).endswith("met the threshold too late to be confirmed")


def test_a_large_study_s_status_is_the_same_from_several_processes(staged, monkeypatch):
    staged.write(seeds=3)
    sweep(staged, "only.seeds=2", "only.variants=Toy-G")
    alone = ask("status")
    monkeypatch.setattr(in_shares, "_SMALLEST_SHARE", 1)
    monkeypatch.setattr(in_shares.os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(in_shares.threading, "active_count", lambda: 1)
    assert ask("status") == alone and alone["states"] == {"waiting": 5, "finished": 1}
