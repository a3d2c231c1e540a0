"""A script sees in a sweep what it sees by hand, and leaves its user's folder as it was."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ablate.training.project import layout
from ablate.training.scripts import accesses

IMPORTS = "import glob, os, shutil, subprocess, sys\nfrom pathlib import Path\n"
PYTHON = {
    "open": "print(open('data/a/1.txt').read(), open('purchase_history.csv').read())",
    "listdir": "print(sorted(set(os.listdir()) - {'results'}), sorted(os.listdir('data/a')))",
    "scandir": "print(sorted((e.name, e.is_dir()) for e in os.scandir('data')))",
    "walk": "print(sorted(f'{d}/{n}' for d, _, names in os.walk('data') for n in names))",
    "walk from the top": "print(sum(n.endswith('.txt') for *_, ns in os.walk('.') for n in ns))",
    "walk after makedirs": "os.makedirs('data', exist_ok=True); print(len([*os.walk('data')]))",
    "rglob": "print(sorted(map(str, Path().rglob('*.txt'))))",
    "Path.glob": "print(sorted(map(str, Path('data').glob('**/*.txt'))))",
    "glob": "print(sorted(glob.glob('**/*.txt', recursive=True)), glob.glob('saved_*/*'))",
    "stat": "s = os.stat('model.bin'); print(s.st_size, s.st_mtime_ns, s.st_mode)",
    "hidden": "print(open('.settings').read(), open('.env').read())",
    "the user's link": "print(os.readlink('current'), sorted(os.listdir('current')))",
    "a link elsewhere": "print(open('far/away.txt').read()); open('far/away.txt', 'a').write('x')",
    "a write by a link": "open('current/e', 'w').write('new'); print(open('saved_embeddings/e').read())",
    "__file__": "print((Path(__file__).resolve().parent / 'data/b/1.txt').read_text())",
    "the folder's name": "print(Path.cwd().name)",
    "a neighbour": "print(open('../common/c.txt').read()); open('../common/new', 'w')",
    "a neighbour, found": "print((Path.cwd().parent / 'common' / 'c.txt').read_text())",
    "a package": "from nets.small import WIDTH; print(WIDTH)",
    "the user's results": "print(open('results/mine.txt').read()); open('results/new', 'w')",
    "overwrite": "open('model.bin', 'w').write('new'); print(open('model.bin').read())",
    "append": "open('data/a/1.txt', 'a').write('+'); print(open('data/a/1.txt').read())",
    "create": "Path('data/a/new').write_text('n'); print(len(os.listdir('data/a')))",
    "remove": "os.remove('data/a/1.txt'); print(sorted(os.listdir('data/a')))",
    "rename": "os.rename('data/a', 'data/c'); print(sorted(os.listdir('data')))",
    "replace": "open('t', 'w').write('t'); os.replace('t', 'data/b/1.txt'); print(os.listdir('data/b').count('1.txt'))",
    "rmtree": "shutil.rmtree('data'); print(os.path.exists('data'))",
    "copytree": "shutil.copytree('data', 'again'); print(len([*Path('again').rglob('*')]))",
    "truncate": "os.truncate('model.bin', 3); print(os.path.getsize('model.bin'))",
    "chmod": "os.chmod('model.bin', 0o600); print(os.stat('model.bin').st_mode)",
    "chdir": "os.chdir('data/b'); open('1.txt', 'w').write('new'); print(open('1.txt').read())",
    "mmap": "import mmap; f = open('model.bin', 'r+b'); print(mmap.mmap(f.fileno(), 0)[:4])",
    "sqlite": "import sqlite3; print(sqlite3.connect('set.db').execute('select * from t').fetchall())",
    "libc": "import ctypes; c = ctypes.CDLL(None); b = bytes(4); c.read(c.open(b'model.bin', 0), b, 4); print(b)",
    "both streams": "[print(n, file=[sys.stdout, sys.stderr][n % 2], flush=True) for n in range(50)]",
    "signals": "import signal; print(signal.pthread_sigmask(0, ()), signal.getsignal(2))",
    "limits": "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))",
}
SHELL = {
    "cat": "cat data/*/1.txt *.csv",
    "ls": "ls data data/a saved_embeddings",
    "find -L": "find -L data -type f | sort",
    "PYTHONPATH": "PYTHONPATH=nets python -c 'import small; print(small.WIDTH)'",
    "git": "git status --short -- train.sh nets; git log --format=%s; git show idea:nets/small.py",
    "git checkout": "git checkout -q idea; cat nets/small.py; git commit -q --allow-empty -m x",
}
# These write through a link, or do not enter one, so they are held to this within the budget only.
SHELL_WITH_COPIES = {
    "find": "find . -name '*.txt' -type f | sort",
    "redirect": "echo new > model.bin; echo more >> data/a/1.txt; wc -c < model.bin",
    "rm and mv": "rm -r data/a; mv data/b data/c; ls data",
    "gzip": "gzip model.bin; gunzip -c model.bin.gz | wc -c",
    "tar": "tar cf - data | tar tf - | sort",
    "sed": "sed -i s/8/9/ nets/small.py; cat nets/small.py",
    "git clean": "git clean -qfd -e results -e train.sh; ls data 2>&1",
}
COMPILED = {
    "numpy": "import numpy as n; print(n.memmap('model.bin')[:3]); n.save('data/a/1.npy', [1])",
    "pyarrow": "import pyarrow.csv as c, pyarrow.parquet as q; q.write_table(c.read_csv('purchase_history.csv'), 'model.bin'); print(q.read_table('model.bin'))",
    "torch": "import pickle, torch; torch.save([1], 'data/a/1.txt'); torch.jit.script(torch.nn.ReLU()).save('model.bin'); print(torch.load('data/a/1.txt'), pickle.loads(pickle.dumps(torch.save)) is torch.save)",
}
SCORE = "epoch 1: accuracy=0.5\n"


def cases(names, ways, *marks):
    return [pytest.param(name, way, marks=marks) for name in names for way in ways]


def git(folder, *words):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def furnish(bench, has_git):
    for name in ("data/a/1.txt", "data/b/1.txt", "results/mine.txt"):
        bench.put(name, name)
    for number in range(2, 12):
        bench.put(f"data/{'ab'[number % 2]}/{number}.txt", "")
    for name in (".settings", ".env", "../common/c.txt", "../disk/away.txt"):
        bench.put(name, "A=1")
    bench.put("saved_embeddings/e", "large" * 1000)
    bench.put("purchase_history.csv", "price\n3\n")
    bench.put("model.bin", b"old!" * 1000)
    bench.put("nets/small.py", "WIDTH = 8")
    (bench.folder / "current").symlink_to("saved_embeddings")
    (bench.folder / "far").symlink_to(bench.folder.parent / "disk")
    with closing(sqlite3.connect(bench.folder / "set.db")) as database:
        database.executescript("create table t (x); insert into t values (7);")
    if has_git:
        git(bench.folder, "init", "-b", "main")
        git(bench.folder, "config", "user.name", "A")
        git(bench.folder, "config", "user.email", "a@example.org")
        for branch, width in (("idea", 16), ("main", 8)):
            git(bench.folder, "checkout", "-B", branch)
            bench.put("nets/small.py", f"WIDTH = {width}")
            git(bench.folder, "add", "nets", "train.sh")
            git(bench.folder, "commit", "-m", branch)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *cases([*PYTHON, *SHELL], ["copies", "links"]),
        *cases(SHELL_WITH_COPIES, ["copies"]),
        *cases(["walk", "overwrite", "cat", "git checkout"], ["no access times"]),
        *cases(COMPILED, ["copies", "links"], pytest.mark.slow),
    ],
)
def test_a_run_prints_what_it_does_by_hand_and_changes_nothing(bench, monkeypatch, name, way):
    if way == "links":
        monkeypatch.setattr(layout, "MOST_COPIES", 24)
        monkeypatch.setattr(layout, "LARGEST_COPY", 2000)
    if way == "no access times":
        monkeypatch.setattr(accesses, "_keeps_times", lambda _: False)
    if code := (SHELL | SHELL_WITH_COPIES).get(name):
        command = ["bash", bench.put("train.sh", f"{code}\necho -n '{SCORE}'").name]
    else:
        bench.put("train.py", f"{IMPORTS}{(PYTHON | COMPILED)[name]}\nprint({SCORE!r}, end='')")
        command = ["python", "train.py"]
    meant = ["data", "far"] if name in ("append", "a link elsewhere") else None  # read and written
    bench.write({"script": " ".join(command), "args": None, "inputs": meant}, switches={}, seeds=1)
    furnish(bench, has_git=name.startswith("git"))

    twin = bench.folder.parent.with_name(f"{bench.folder.parent.name}-by-hand")
    shutil.copytree(bench.folder.parent, twin, symlinks=True)
    (twin / "project/far").unlink()
    (twin / "project/far").symlink_to(twin / "disk")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    by_hand = subprocess.run(
        command,
        cwd=twin / "project",
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ).stdout

    before = bench.contents()
    assert bench.train_here() == {}
    assert (bench.jobs()[0].folder / "output.log").read_text() == by_hand != SCORE
    assert bench.contents() == before
    assert (bench.results / "mine.txt").read_text() == "results/mine.txt"
    assert not (bench.results / "new").exists()
    assert bench.stale() == []
