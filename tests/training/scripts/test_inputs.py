"""A run is stale once something that it depended on has changed, and only then."""

import json
import os
import random
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from ablate import InputError
from ablate.study.sweep import settle_stale
from ablate.training.project import layout, view
from ablate.training.scripts import accesses
from ablate.training.status import status
from tests.support.bench import REPORT, Bench
from tests.support.lab import Lab

ONE = {"switches": {}, "seeds": 1}
PRELUDE = "import ctypes, glob, os, subprocess, sys\nfrom pathlib import Path\n"


class Route(NamedTuple):
    """A way to depend on something. `{n}` is its name, and `{out}` a folder outside the project."""

    code: str
    files: tuple[str, ...]  # that are there
    change: str  # the file to write, or the variable to set


ROUTES = [
    Route("import {n}", ("{n}.py",), "{n}.py"),
    Route("__import__('{n}.' + 'inner')", ("{n}/inner.py",), "{n}/inner.py"),
    Route("sys.path.append('{out}'); import {n}", ("{out}/{n}.py",), "{out}/{n}.py"),
    Route("import mmap; open('{out}/{n}', 'r+b').close()", ("{out}/{n}",), "{out}/{n}"),
    Route("try: import {n}\nexcept ImportError: pass", (), "{n}.py"),
    Route("exec(open('{n}' + '.py').read())", ("{n}.py",), "{n}.py"),
    Route("open('{n}' + '.yaml').read()", ("{n}.yaml",), "{n}.yaml"),
    Route("import mmap; open('{n}' + '.bin', 'r+b').close()", ("{n}.bin",), "{n}.bin"),
    Route("open('{out}' + '/{n}').read()", ("{out}/{n}",), "{out}/{n}"),
    Route("open('../' + '{n}.txt').read()", ("../{n}.txt",), "../{n}.txt"),
    Route("os.listdir('{n}')", ("{n}/a",), "{n}/b"),
    Route("[*os.walk('{out}/{n}')]", ("{out}/{n}/a/b",), "{out}/{n}/a/b"),
    Route("glob.glob('{n}/*.txt')", ("{n}/a.txt",), "{n}/b.txt"),
    Route("glob.glob('{n}-*')", ("{n}-1",), "{n}-2"),
    Route("[*Path('{n}').rglob('*.x')]", ("{n}/a/b.x",), "{n}/c/d.x"),
    Route("os.path.exists('{n}.flag')", (), "{n}.flag"),
    Route("[open(f'{n}/{{i}}') for i in range(60)]", (*(f"{{n}}/{i}" for i in range(60)),), "{n}/59"),
    Route("c = ctypes.CDLL(None); c.read(c.open('{n}.so1'.encode(), 0), bytes(1), 1)", ("{n}.so1",), "{n}.so1"),
    Route("subprocess.run(['cat', '{n}/a.csv'], stdout=-3)", ("{n}/a.csv",), "{n}/a.csv"),
    Route("os.system('cat {out}/{n}.csv > /dev/null')", ("{out}/{n}.csv",), "{out}/{n}.csv"),
    Route("os.system('cat {n}/* > /dev/null')", ("{n}/a",), "{n}/b"),
    Route("open('{n}' + '.gold.key').read()", ("{n}.gold.key",), "{n}.gold.key"),
    Route("[k for k in os.environ if k.startswith('{N}_')]", (), "${n}_rate"),
    Route("os.environ.get('{n}'.upper())", (), "${n}"),
    Route("os.system('echo ${N} > /dev/null')", (), "${n}"),
]  # fmt: skip


@pytest.mark.parametrize("kind", ["copies", "links", "no access times", "our loop"])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_to_one_input_of_a_random_project(tmp_path, monkeypatch, seed, kind):
    chance = random.Random(f"{seed} {kind}")
    if kind == "links":
        monkeypatch.setattr(layout, "MOST_COPIES", 70)
        monkeypatch.setattr(layout, "LARGEST_COPY", 20)
    if kind == "no access times":
        monkeypatch.setattr(accesses, "_keeps_times", lambda _: False)
    lab = Lab(tmp_path / "top/project") if kind == "our loop" else Bench(tmp_path / "top")
    monkeypatch.chdir(lab.folder)
    routes = chance.sample(ROUTES * 2, 2 * len(ROUTES))
    is_used = [chance.random() < 0.6 for _ in routes]
    lines, changes = [], []
    for number, route in enumerate(routes):
        name = f"thing{seed}x{number}"
        names = {"n": name, "N": name.upper(), "out": tmp_path / f"elsewhere{number}"}
        for file in route.files:
            (path := lab.folder / file.format(**names)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("X = 1" + " " * chance.choice([0, 30]))
        lines += [route.code.format(**names)] * is_used[number]
        changes.append(route.change.format(**names))
    code = PRELUDE + "\n".join(lines) + "\n"
    if kind == "our loop":
        lab.code.write_text(lab.code.read_text() + code)
        lab.write(**ONE)
        lab.train()
    else:
        lab.script(code + REPORT)
        lab.write(**ONE)
        assert lab.train_here() == {}
    assert status(lab.jobs()[0]).changes == []

    for change, expected in zip(changes, is_used, strict=True):
        with monkeypatch.context() as patch:
            path = lab.folder / change
            before = path.read_text() if path.exists() else None
            if change.startswith("$"):
                patch.setenv(change[1:].upper(), "2")
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("X = 2")
            assert status(lab.jobs()[0]).is_stale == expected, change
            path.write_text(before) if before else path.unlink(missing_ok=True)
    assert status(lab.jobs()[0]).changes == [], "Equal content is the same input, however new."


def test_the_message_says_what_kind_of_input_has_changed(bench, monkeypatch):
    bench.put("set.txt", "1")
    bench.script(
        f"open('set.txt'), os.getenv('EPOCHS'), os.getenv('HF_TOKEN'), dict(os.environ)\n{REPORT}"
    )
    bench.write(**ONE)
    monkeypatch.setenv("EPOCHS", "a-telling-value")
    monkeypatch.setenv("UNREAD", "1")
    assert bench.train_here() == {}
    assert "a-telling-value" not in (bench.jobs()[0].folder / "result.json").read_text()
    for name in ("HF_TOKEN", "UNREAD"):
        monkeypatch.setenv(name, "hf_0123456789abcdefgh")
    assert bench.stale() == []
    monkeypatch.delenv("EPOCHS")
    bench.put("set.txt", "2")
    with pytest.raises(InputError, match=r"data and variables of 1 run have .*\$EPOCHS, set.txt"):
        settle_stale(map(status, bench.jobs()))


def test_a_copy_of_the_project_is_not_stale_unless_its_data_are_too_many_to_read(
    bench, monkeypatch
):
    for name in ("few/a", "many/a", "many/b", "many/c"):
        bench.put(name, b"x" * 2**21)
    monkeypatch.setattr(view, "MOST_READ_FILES", 2)
    bench.script(f"os.listdir('few'), os.listdir('many')\n{REPORT}")
    bench.write(**ONE)
    assert bench.train_here() == {}
    copy = Bench(bench.outside / "copy")
    shutil.copytree(bench.folder, copy.folder, dirs_exist_ok=True)
    assert copy.stale() == []
    subprocess.run(["touch", "-t", "200001010000", "few/a", "many/a"], cwd=copy.folder, check=True)
    assert copy.stale() == ["many/"]


def test_a_branch_that_a_wrapper_reads_counts_and_the_commit_that_it_logs_does_not(bench):
    def git(words):
        identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
        subprocess.run(["git", *identity, *words.split()], cwd=bench.folder, check=True)

    bench.put("README.md", "")
    bench.put("run.sh", "git rev-parse HEAD; git status -s; git show idea:train.py | python - $@")
    bench.write({"script": "bash run.sh"}, **ONE)
    for words in ("init -qb main", "add train.py README.md", "commit -qm 1", "branch idea"):
        git(words)
    assert bench.train_here() == {}
    bench.put("README.md", "new")
    git("commit -qam 2")
    assert bench.stale() == []
    git("branch -f idea")
    assert bench.stale() == ["git ref idea"]


def test_a_shell_that_sets_pythonpath_keeps_the_watch_even_after_activating(bench, monkeypatch):
    data = bench.put("../elsewhere/set", "1").resolve()
    bench.put("run.sh", 'PATH=$OTHER:$PATH\nexport PYTHONPATH=.\npython train.py "$@"\n')
    bench.script(f"open({str(data)[:5]!r} + {str(data)[5:]!r})\n{REPORT}")
    subprocess.run(
        [shutil.which("python3"), "-m", "venv", "--without-pip", bench.outside], check=True
    )
    bench.write({"script": "bash run.sh", "env": {"OTHER": f"{bench.outside}/bin"}}, **ONE)
    assert bench.train_here() == {}
    data.write_text("2")
    assert bench.stale() == [str(data)]


@pytest.mark.parametrize("kind", ["script", "our loop"])
def test_going_back_to_earlier_code_finds_its_runs(tmp_path, kind):
    lab = Bench(tmp_path) if kind == "script" else Lab(tmp_path)
    old, new = ("0.5 +", "1.5 +") if kind == "script" else ("Dropout(0.2)", "Dropout(0.3)")
    lab.write(**ONE)
    lab.sweep_here()
    first = lab.curves()
    lab.edit(old, new)
    lab.sweep_here("stale=rerun")
    second = lab.curves()
    for edit, curves in (((new, old), first), ((old, new), second)):
        lab.edit(*edit)
        assert "1 of 1 run done" in lab.run_here("status", "study=toy.yaml")
        assert "Nothing to train" in lab.sweep_here()
        assert lab.curves() == curves
    assert first != second
    assert len(list(lab.results.glob("set-aside/*"))) == 1


def test_our_loop_sees_what_its_data_loaders_read_and_keeps_what_it_read_from_being_overwritten(
    lab, monkeypatch
):
    monkeypatch.chdir(lab.folder)
    (lab.folder / "late.txt").write_text("1")
    lab.edit("        self.steps = 0\n", "        self.steps = 0\n        use()\n")
    reading = "\ndef use():\n    if not os.fork():\n        open('late' + '.txt'), os._exit(0)\n    os.wait()\n"
    lab.code.write_text(lab.code.read_text() + reading)
    lab.write(**ONE)
    lab.train()
    (lab.folder / "late.txt").write_text("2")
    assert status(lab.jobs()[0]).changes == ["late.txt"]
    lab.edit("os.wait()", "os.wait(), open('late.txt', 'w')")
    with pytest.raises(PermissionError, match="which this run read"):
        lab.train("stale=rerun")
    assert (lab.folder / "late.txt").read_text() == "2"


def test_a_record_of_format_1_is_judged_by_what_it_held(bench):
    large = bench.put("large.bin", "x")
    bench.write(**ONE)
    assert bench.train_here() == {}
    path = bench.jobs()[0].folder / "result.json"
    stored = json.loads(path.read_text())
    marks = {"large.bin": f"size 1, time {int(large.stat().st_mtime)}"}
    marks["train.py"] = next(e["mark"] for e in stored.pop("inputs") if e["name"] == "train.py")
    path.write_text(
        json.dumps(stored | {"format_version": 1, "fingerprint": marks, "imported": []})
    )
    assert bench.stale() == []
    large.unlink()
    assert bench.stale() == []
    large.write_text("xy")
    bench.edit("0.5", "0.6")
    assert bench.stale() == ["large.bin", "train.py"]


def test_of_a_shared_disk_only_the_used_folder_counts_and_of_a_vast_one_only_the_top(
    bench, monkeypatch
):
    disk = bench.folder.parent / "disk"
    for name in ("mine/index", "mine/a/1", "mine/a/2", "mine/b/1", "theirs/set"):
        bench.put(disk / name, "1")
    disk.chmod(0o1777)
    monkeypatch.setattr(view, "MOST_LISTED", 4)
    bench.script(f"open(os.path.join({str(disk)!r}, 'mine', 'index'))\n{REPORT}")
    bench.write({"script": f"{sys.executable} train.py"}, **ONE)
    assert bench.train_here() == {}
    labels = [each.label for each in bench.jobs()[0].folder.read_result().inputs]
    assert labels == ["train.py", f"{disk}/mine/"]
    bench.put(disk / "theirs/set", "2")
    assert bench.stale() == []
    bench.put(disk / "mine/b/2", "1")
    assert bench.stale() == [f"{disk}/mine/"]


UNRELATED = {
    "git status": ("os.system('git status -s; git diff > diff')", "echo >> toy.yaml; echo a >> README.md"),
    "a backup": ("os.system('mkdir out; cp *.py *.yaml out')", "echo >> toy.yaml; echo a=2 > plot.py"),
    "the end of a path": ("glob.glob('data' + '/*.txt')", "touch notes.txt"),
    "numbered folders": ("os.path.exists('runs/exp1'); os.makedirs('runs/exp2')", "rm -r runs"),
    "output at the top": ("glob.glob('exp_*'); os.mkdir('exp_1')", "mkdir exp_2"),
    "output beside data": ("[open(f'data/{n}') for n in os.listdir('data')]; open('data/0.log', 'w')", "touch data/9.log"),
    "another data set": ("open(os.path.join(OUTSIDE, 'one', 'a.txt'))", "mkdir ../outside/two; touch ../outside/two/a.txt"),
    "a new token": ("open('.env').read()", "echo HF_TOKEN=hf_Zz90Yy81Xx72Ww63 > .env"),
}  # fmt: skip


@pytest.mark.parametrize("name", UNRELATED)
def test_an_unrelated_change_makes_nothing_stale(bench, name):
    code, change = UNRELATED[name]
    for file in ("README.md", "plot.py", "data/a.txt", "runs/exp1/log", "../outside/one/a.txt"):
        bench.put(file, "")
    bench.put(".env", "HF_TOKEN=hf_Aa01Bb23Cc45Dd67\n")
    bench.script(f"import glob\n{code}\n{REPORT}")
    bench.write(**ONE)
    subprocess.run(
        "git init -q; git add -A; echo a > README.md", shell=True, cwd=bench.folder, check=True
    )
    assert bench.train_here() == {}
    subprocess.run(change, shell=True, cwd=bench.folder, check=True)
    assert bench.stale() == []


def test_a_file_as_new_as_the_index_is_no_input(bench):
    notes = bench.put("notes.txt", "one")
    bench.script(f"os.system('git status -s')\n{REPORT}")
    bench.put(".gitignore", "results")
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=bench.folder, check=True)
    os.utime(bench.folder / ".git/index", ns=(0, notes.stat().st_mtime_ns))
    assert not bench.train_here("only.seeds=[0]", "only.variants=[Toy]")
    notes.write_text("two")
    assert not bench.stale()
