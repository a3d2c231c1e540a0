"""Scripts under the `ablate` command, from the README's example to a cluster."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ablate import load_results
from tests.support.cluster import cluster_in
from tests.support.lab import finish, wait_until
from tests.support.tracking import assert_mirrors, client_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
SLURM = ("launcher=slurm", "launcher.cells_per_job=2", "launcher.memory_gb=2")
ORDINARY = """
    from helpers.scale import SCALE
    offset = float(open("data/offset.txt").read())
    while args.seed == 0 and os.path.exists(f"{OUTSIDE}/wait"):
        Path(OUTSIDE, "waiting").touch()
        time.sleep(0.05)
    with open("out/metrics.csv", "a") as log:
        log.write("epoch,accuracy\\n")
        log.writelines(f"{epoch},{score * SCALE * epoch + offset}\\n" for epoch in range(3))
"""
EXPECTED = [2 * (0.5 + wide / 4 + seed / 64) * 3 + 10 for seed in (0, 1) for wide in (0, 1)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def test_the_readme_takes_an_unchanged_script_to_a_latex_table(bench):
    first_screen = "".join((ROOT / "README.md").read_text().splitlines(keepends=True)[:40])
    study = re.search(r"```yaml\n(.*?)```", first_screen, re.DOTALL)[1]
    command = shlex.split(re.search(r"^ablate (sweep .*)", first_screen, re.M)[1], comments=True)
    example = bench.folder / "examples" / "script"
    shutil.copytree(ROOT / "examples" / "script", example, ignore=lambda *_: ["results"])
    assert study == (example / "digits.yaml").read_text()
    assert len(study.splitlines()) <= 10
    assert "import ablate" not in (example / "train.py").read_text()
    bench.run(*command)

    by_hand = [sys.executable, "train.py", "--seed=1", "--norm"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(by_hand, cwd=example, env=one_thread, text=True)
    curves = pd.read_csv(bench.results / "digits" / "curves.csv")
    ours = curves.query("variant == 'CNN +norm' and seed == 1 and metric == 'val_accuracy'")
    theirs = [(int(e), float(a)) for e, a in re.findall(r"epoch (\d+).*accuracy=(.*)", printed)]
    assert list(zip(ours["step"], ours["value"], strict=True)) == theirs
    table = bench.results / "digits" / "tables" / "results.tex"
    assert table.relative_to(bench.folder).as_posix() in first_screen
    last = curves.query("variant == 'CNN' and metric == 'val_accuracy'").groupby("seed").last()
    assert f"{100 * last['value'].mean():.1f}" in table.read_text()


@pytest.mark.parametrize("on_slurm", [False, True])
def test_an_ordinary_project_is_left_as_it_was_and_edits_wait_for_the_next_sweep(
    bench, request, on_slurm
):
    if on_slurm:
        bench.prefix = request.getfixturevalue("cluster").prefix
    options = (*SLURM, "launcher.array_width=1") if on_slurm else ("workers=2",)
    bench.script(ORDINARY)
    bench.put("helpers/scale.py", "SCALE = 3")
    bench.put("out/metrics.csv", "epoch,accuracy\n7,0\n")
    bench.put("data/offset.txt", "10")
    os.truncate(huge := bench.put("data/huge.bin", b""), 5 * 2**30)
    os.utime(huge, (1, 2))  # Under relatime, any read would now move its time of access.
    (bench.outside / "wait").touch()

    sweep = bench.start_sweep(*options)
    wait_until((bench.outside / "waiting").exists, sweep)
    bench.put("helpers/scale.py", "SCALE = 1000")
    before = bench.contents()
    (bench.outside / "wait").unlink()
    finish(sweep)

    assert bench.finals() == EXPECTED
    assert bench.contents() == before
    assert huge.stat().st_atime == 1
    assert sum(path.lstat().st_size for path in bench.results.rglob("*")) < 2**25
    assert_mirrors(client_for(bench.results), bench.curves(), saved="metrics.jsonl")
    mirrored = load_results(*bench.arguments("source=mlflow"))
    assert sorted(mirrored.runs["final"]) == sorted(EXPECTED)
    refusal = bench.sweep(*options, code=2)
    assert "The code of 4 runs has changed since training (helpers/scale.py)" in refusal


def test_on_slurm_a_failure_holds_back_the_other_jobs_too(bench, cluster):
    bench.prefix = cluster.prefix
    bench.write(switches={"W": {"args.wdie": True}}, seeds=3)
    said = bench.sweep(*SLURM, "launcher.array_width=1", code=1)
    assert "1 run failed, and 2 more did not start" in said
    assert "unrecognized arguments: --wdie" in said
    assert bench.states() == ["finished", "failed", *["finished", "waiting"] * 2]


def test_on_slurm_a_script_outlasts_its_time_limit(bench, cluster):
    bench.prefix = cluster.prefix
    bench.write({"resume_args": {"resume": "saved"}}, switches={}, seeds=1)
    bench.script("""
        print(f"epoch {2 if args.resume else 1}: accuracy={score}")
        if not args.resume:
            Path("saved").touch(), Path(OUTSIDE, "waiting").touch()
            time.sleep(600)
    """)
    sweep = bench.start_sweep(*SLURM)
    wait_until((bench.outside / "waiting").exists, sweep)
    [job] = cluster.jobs("RUNNING")
    cluster.run("scancel", "--signal=USR2", job)
    cluster.release(job)
    finish(sweep)
    assert [row["step"] for row in bench.jobs()[0].folder.read().rows] == [1, 2]


def test_a_switch_and_a_seed_that_do_nothing_are_named_while_it_runs_and_get_no_verdict(bench):
    bench.script("for epoch in range(4): print(f'epoch {epoch}: accuracy={epoch / 7}')")
    said = bench.sweep_here("workers=1")
    assert said.index("Toy-W and Toy have the same curve") < said.index("[3/4]")
    assert "has the same curve with seeds 0 and 1" in said
    effects = pd.read_csv(bench.results / "toy" / "effects.csv")
    assert effects["verdict"].tolist() == ["not estimable"]


def test_a_seed_that_fails_does_not_keep_the_others_from_their_turn(bench):
    bench.write(switches={}, seeds=3)
    bench.script("print(f'epoch 1: accuracy={1 / args.seed}')")
    assert "1 run failed, and 2 more did not start" in bench.sweep_here("workers=1", code=1)
    bench.sweep_here("workers=1", code=1)
    assert bench.states() == ["failed", "finished", "finished"]


def test_a_variable_that_a_jobs_setup_gives_is_no_input_and_one_of_the_shell_is(bench, cluster):
    bench.prefix, bench.environment = cluster.prefix, {"EPOCHS": "2"}
    bench.script("print('accuracy', int(os.environ['EPOCHS']) * int(os.environ['NODES']))")
    bench.write(switches={}, seeds=1)
    bench.sweep(*SLURM, "launcher.setup=['export NODES=3']")
    assert (bench.finals(), bench.stale()) == ([6], ["$EPOCHS"])
