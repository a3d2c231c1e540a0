"""What a host is given, and what is made of its runs. These agents need neither ssh nor Dask."""

import json
import os
import shutil
from unittest.mock import ANY

import pytest

from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.launch.dask import host
from ablate.launch.dask.hardware import Hardware, Queue
from ablate.launch.launchers import open_launcher
from ablate.runs.folder import Result
from ablate.runs.inputs import Input
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from ablate.training.project import view
from ablate.training.shipping import parcel
from ablate.training.shipping.luggage import back_home, result_for_the_journey
from ablate.training.shipping.needs import project_for
from ablate.training.status import status
from tests.support.bench import REPORT, Bench
from tests.support.lab import train, wait_until
from tests.support.machines import hosts_of
from tests.support.stand_ins import Agents, launcher_on

TOKEN = "hf_" + "Zq7" * 12


@pytest.fixture
def bench(tmp_path, monkeypatch):
    (home := tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (bench := Bench(home)).write(seeds=1, switches={})
    return bench


def sweep(bench, homes, *overrides):
    with launcher_on(Agents(homes, hidden=bench.folder.parent), bench, *overrides) as launcher:
        return train(launcher, [s for s in bench.frozen(*overrides) if not status(s).is_done])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "either 'launcher.hosts"),
        (["launcher.hosts=[a]", "launcher.address=tls://a:1"], "Give one of them"),
        (["launcher.hosts=['-oProxyCommand=true']"], "no host for ssh"),
        (["launcher.hosts=['box:2222']"], "ssh://box1:2222"),
        (["launcher.hosts=[a,a]"], "has a twice"),
        (["launcher.hosts=[a]", f"launcher.setup=['export HF_TOKEN={TOKEN}']"], "holds a secret"),
        (["launcher.address=tcp://scheduler.invalid:8786"], "no encryption"),
        (["launcher.address=tcp://127.0.0.1.invalid:8786"], "no encryption"),
        (["launcher.address=scheduler.invalid:8786"], "Write it as tls://"),
        (["launcher.address=tls://127.0.0.1:1", "launcher.python=python"], "for launcher.hosts"),
        (["launcher.hosts=[a]", "launcher.partition=gpu"], "no setting launcher.partition"),
    ],
)
def test_bad_options_are_refused_before_anything_is_contacted(given, message, bench):
    with pytest.raises(InputError, match=message):
        options = read_request(bench.arguments("launcher=dask", *given), SWEEP_OPTIONS).options
        open_launcher(options, bench.jobs(), StopRequest())


def test_a_seed_goes_to_the_kind_that_took_its_first_run(bench):
    bench.write(seeds=2)
    (queue := Queue()).add(bench.jobs())
    old, new = Hardware("old"), Hardware("new")
    taken = [queue.take(kind) for kind in (old, new, new, new, old, old)]
    assert [spec and spec.seed for spec in taken] == [0, 1, 1, None, 0, None]


def test_large_data_is_the_hosts_own_and_its_runs_go_stale_here(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(parcel, "LARGEST_SENT", 2000)
    bench.put("data/large.bin", b"1" * 3000)
    bench.put("../corpus/words.txt", "words")
    bench.put("src/pack/__init__.py", f"api_key = '{TOKEN}'\nfrom pack.more import BONUS")
    bench.put("src/pack/more.py", "BONUS = 0.125")
    monkeypatch.syspath_prepend(bench.folder / "src")
    monkeypatch.syspath_prepend(bench.outside)
    monkeypatch.setenv("DATA", str(bench.folder / "data"))
    bench.script(
        "from pack import BONUS\n"
        "score += BONUS + len(open(os.environ['DATA'] + '/large.bin').read())\n"
        f"score += len(Path('~/corpus/words.txt').expanduser().read_text())\n{REPORT}"
    )
    (box := tmp_path / "box").mkdir()
    shutil.copytree(bench.folder.parent / "corpus", box / "corpus")
    shutil.copytree(bench.folder / "data", box / "project/data")
    assert sweep(bench, {"box": box}) == {}
    assert bench.finals() == [3005.625] and bench.stale() == []
    stored = {path.read_bytes() for path in (box / "ablate-work/files").iterdir()}
    assert b"BONUS = 0.125" in stored and b"1" * 3000 not in stored
    assert not any(TOKEN.encode() in content for content in stored)

    bench.put("data/large.bin", b"2" * 3000)
    bench.put("../corpus/words.txt", "other")
    bench.put("src/pack/more.py", "BONUS = 0.25")
    assert len(bench.stale()) == 3


@pytest.mark.slow
def test_data_that_no_check_could_foresee_fails_the_run(bench, tmp_path):
    for home, text in ((bench.folder.parent, "1"), (tmp_path / "box", "2")):
        home.mkdir(exist_ok=True)
        (home / "words.txt").write_text(text)
    bench.script(f"score += int((Path.home() / 'txt.sdrow'[::-1]).read_text())\n{REPORT}")
    [summary] = sweep(bench, {"box": tmp_path / "box"}).values()
    assert "on box it found" in summary and "words.txt otherwise than here" in summary
    assert bench.states() == ["failed"]


def test_a_copy_of_a_large_folder_has_its_mark_whatever_its_times(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(view, "MOST_READ_FILES", 1)
    for name in ("a", "b"):
        bench.put(f"data/{name}.txt", name)
    [spec], data = bench.jobs(), Input(kind="data", name="data", pattern="**")
    theirs = data.marked(project_for(spec).portable_mark(data))
    os.utime(bench.folder / "data/a.txt", (1, 1))
    [spec] = bench.jobs()
    [ours] = back_home(spec, Result(state="stopped", inputs=[theirs]), None).inputs
    assert project_for(spec).changes([ours]) == []
    bench.put("data/a.txt", "c")
    assert project_for(bench.jobs()[0]).changes([ours, theirs]) == [ours.marked(ANY)]


def test_a_resumed_run_keeps_the_inputs_that_it_left_here(bench):
    bench.put("early.txt", "1")
    project = project_for(spec := bench.jobs()[0])
    code, early = (Input(kind="file", name=name) for name in ("train.py", "early.txt"))
    inputs = [each.marked(project.mark(each)) for each in (code, early)]
    stored = Result(state="running", started_at=1.0, inputs=inputs)
    assert result_for_the_journey(spec, stored).inputs == []
    resumed = stored.changed(inputs=[code.marked("other")])
    assert back_home(spec, resumed, stored).inputs == [code.marked("other"), inputs[1]]
    assert back_home(spec, resumed.changed(started_at=2.0), stored).inputs == resumed.inputs


@pytest.mark.slow
def test_a_host_with_another_python_is_named(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "greeting", lambda: {"Python": "3.99"})
    with pytest.raises(InputError, match=r"box: it has Python 3\.\d+, and this machine 3\.99"):
        sweep(bench, {"box": tmp_path / "box"})


def with_gpu(home, model):
    (home / "bin").mkdir(parents=True)
    (home / "bin/nvidia-smi").write_text(f"#!/bin/sh\necho '0, GPU-1, {model}'\n")
    (home / "bin/nvidia-smi").chmod(0o755)
    return home


@pytest.mark.slow
def test_a_seeds_variants_stay_on_one_kind_of_hardware(bench, tmp_path, monkeypatch):
    homes = {name: with_gpu(tmp_path / name, name) for name in ("L4", "A100")}
    bench.write(seeds=3, switches={}, factors={"resume": ["a", "b", "c"]})
    assert sweep(bench, homes) == {}
    where = {(spec.seed, hosts_of(bench)[spec.run_id]) for spec in bench.jobs()}
    assert len(where) == 3 and {host for _, host in where} == {"L4", "A100"}

    # A later variant follows its seed, going by the GPU that the earlier runs have recorded.
    for spec in bench.jobs():
        result = spec.folder.read_result()
        spec.folder.write_result(result.changed(device=f"cuda: {result.host}"))
    bench.write(seeds=3, switches={}, factors={"resume": ["a", "b", "c", "d"]})
    with pytest.raises(InputError, match=r"its seed began on .*A100, which no host has"):
        sweep(bench, {"L4": homes["L4"]})
    assert sweep(bench, homes) == {}
    assert {(spec.seed, hosts_of(bench)[spec.run_id]) for spec in bench.jobs()} == where


@pytest.mark.slow
def test_a_sweep_gives_up_once_no_host_is_left(bench, tmp_path, monkeypatch):
    bench.script("time.sleep(600)")
    with launcher_on(agents := Agents({"box": tmp_path / "box"}), bench) as launcher:
        launcher.submit(bench.frozen(), study="toy")
        wait_until(lambda: launcher.poll() is None or bench.states() == ["running"])
        monkeypatch.setattr("ablate.launch.dask.launcher.PATIENCE_SECONDS", 0.5)
        agents.homes.clear()
        with pytest.raises(InputError, match="No host is left"):
            wait_until(lambda: launcher.poll() is None)
    assert bench.states() == ["dead"]


@pytest.mark.slow
def test_a_stale_run_is_set_aside_here_and_a_function_with_a_secret_runs(bench, tmp_path):
    bench.put("gain.py", "GAIN = 1")
    bench.put(
        "job.py",
        f"from gain import GAIN\napi_key = '{TOKEN}'\ndef run(seed): return dict(accuracy=GAIN)",
    )
    bench.write({"script": None, "function": "job.run"}, seeds=1, switches={})
    assert sweep(bench, {"box": tmp_path / "box"}) == {}
    bench.put("gain.py", "GAIN = 2")
    with launcher_on(Agents({"box": tmp_path / "box"}), bench) as launcher:
        assert train(launcher, bench.frozen("stale=rerun")) == {}
    [earlier] = bench.results.glob("set-aside/*/metrics.jsonl")
    assert json.loads(earlier.read_text())["accuracy"] == 1 and bench.finals() == [2]
