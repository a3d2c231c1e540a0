"""Whole sweeps on real sshds and Dask workers, which cannot see the project or the results."""

import asyncio
import json
import os
import shutil
import ssl
import subprocess
import sys
from unittest.mock import patch

import psutil
import pytest
from distributed import Security, rpc

from ablate.study.chains import every_stage
from ablate.training.status import status
from tests.support.bench import HEADER, Bench
from tests.support.lab import Lab, finish, wait_until
from tests.support.machines import can_hide, dask_cluster, hosts_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_launchers")]
TOKEN = "hf_" + "Zq7" * 12

PRETRAIN = """\
import sys
from pathlib import Path
Path("out").mkdir()
start, seed = float(Path("data/start.txt").read_text()), int(sys.argv[1].removeprefix("--seed="))
Path("out/start.txt").write_text(str(start + seed / 64))
Path("out/latest.txt").symlink_to("start.txt")
"""
TRAIN = """\
import argparse, ctypes, os, subprocess
from pathlib import Path
from parts import GAIN
parser = argparse.ArgumentParser()
for name in ("--seed", "--init", "--lr"):
    parser.add_argument(name)
args = parser.parse_args()
print(subprocess.check_output(["git", "rev-parse", "HEAD"], text=True))
print("sees the project:", ctypes.CDLL(None).access(os.environb[b"PLACE"][::-1], 0) == 0)
score = float(Path(args.init).read_text()) + GAIN * (1 + int(args.seed) / 99)
score -= abs(float(args.lr) - 0.2)
print(f"epoch 1: val_accuracy={score} test_accuracy={score + float(os.environ['BUMP'])}")
"""


def git(folder, *words):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    return subprocess.check_output(["git", *who, *words], cwd=folder, text=True).strip()


def twin_of(lab, folder):
    """Return a lab with a copy of another's project."""
    twin = Lab(folder)
    shutil.copytree(lab.folder, twin.folder, dirs_exist_ok=True)
    twin.environment = lab.environment
    return twin


def test_scripts_with_stages_code_variants_tuning_and_adaptive_seeds(boxes, here, monkeypatch):
    bench = Bench(here)
    for name, text in {
        "pretrain.py": PRETRAIN,
        "train.py": TRAIN,
        "parts.py": "GAIN = 0.1",
    }.items():
        bench.put(name, text)
    bench.put("data/start.txt", "0.25")
    base = {
        "before": {"script": "python pretrain.py", "args": {"seed": "${seed}"}},
        "args": {"seed": "${seed}", "init": "${before_dir}/out/latest.txt"},
        "task": {"metric": "test_accuracy"},
    }
    bench.write(
        base,
        switches={"G": {"constants.GAIN": 0.3}},
        tune={"args.lr": [0.1, 0.2], "by": "val_accuracy", "seeds": 1},
        seeds={"max": 4, "within": 0.01},
    )
    git(bench.folder, "init", "-q")
    git(bench.folder, "add", ".")
    git(bench.folder, "commit", "-qm", "First")
    monkeypatch.setenv("BUMP", "0.125")
    monkeypatch.setenv("PLACE", str(bench.code)[::-1])  # backwards, so that it is not moved
    twin = twin_of(bench, here / "twin")

    printed = bench.sweep_here(*boxes.options, "workers=1")
    assert "Tuning chose" in printed and "seeds" in printed
    twin.sweep_here()
    assert bench.curves() == twin.curves() and len(bench.curves()) > 12
    assert set(hosts_of(bench).values()) == {"box1", "box2"}
    head = git(bench.folder, "rev-parse", "HEAD")
    for log in bench.results.glob("runs/train-*/output.log"):
        assert head in log.read_text()
        assert f"sees the project: {not can_hide()}" in log.read_text()
    assert "Training" not in bench.sweep_here(), "Nothing that came back is stale."
    assert not boxes.files("sweeps/**/*") and not boxes.files("finished/**/*")

    monkeypatch.setenv("BUMP", "0.25")
    bench.put("data/start.txt", "0.5")
    refusal = bench.sweep_here(code=2)
    assert "data/start.txt" in refusal and "$BUMP" in refusal


def test_the_built_in_loop_with_a_fork_a_constant_and_a_probe(boxes, here):
    lab = Lab(here / "project")
    lab.edit("FAULT_STEP = 15", "FAULT_STEP = 15\nSCALE = 1.0")
    lab.edit("else 1.0)", "else SCALE)")
    lab.write(
        switches={"S": {"constants.SCALE": 0.5}}, probes={"norm": {"_target_": "toy.weight_norm"}}
    )
    twin = twin_of(lab, here / "twin")

    lab.sweep_here(*boxes.options, "launcher.hosts=[box1]", "workers=1", "train.fork_at=20")
    twin.sweep_here("train.fork_at=20")
    assert lab.curves() == twin.curves() and len(set(lab.curves().values())) >= 6
    runs = [status(spec) for spec in every_stage(lab.jobs("train.fork_at=20"))]
    assert all(run.is_done and not run.is_stale for run in runs)
    assert sum(bool(run.readings) for run in runs) == 4
    assert not any("ablate-work" in p.read_text() for p in lab.results.glob("runs/*/*.[jy]*"))
    lab.edit("nn.Dropout(0.2)", "nn.Dropout(0.3)")
    assert all(status(spec).is_stale for spec in lab.jobs("train.fork_at=20"))


def test_hosts_that_cannot_be_reached_are_named_and_no_unknown_key_is_accepted(boxes, here):
    bench, known = Bench(here), (boxes.folder / "known_hosts").read_text()
    hosts = "launcher.hosts=[box1,off,stranger]"
    printed = bench.sweep_here(*boxes.options, hosts, "launcher.python=/no/python", code=2)
    lines = dict(line.strip().split(": ", 1) for line in printed.splitlines() if line[:2] == "  ")
    assert "Connection refused" in lines["off"]
    assert "Host key verification failed" in lines["stranger"], "Its config says not to check."
    assert "Install ablate[dask] there" in lines["box1"]
    assert (boxes.folder / "known_hosts").read_text() == known
    assert not bench.curves()


def test_hosts_with_other_libraries_or_without_the_data_are_named(boxes, here, monkeypatch):
    bench = Bench(here)
    for home, version in (
        (here, "1.0"),
        (boxes.homes["box1"], "1.0"),
        (boxes.homes["box2"], "2.0"),
    ):
        (about := home / f"site-packages/helper-{version}.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: helper\nVersion: {version}\n")
        (about / "RECORD").write_text("helper.py,,\n")
        (about.parent / "helper.py").touch()
    monkeypatch.syspath_prepend(here / "site-packages")
    monkeypatch.setenv("HOME", str(here / "home"))
    for home, text in ((here / "home", "1"), (boxes.homes["box2"], "2")):
        (home / "corpus").mkdir(parents=True)
        (home / "corpus/part.txt").write_text(text)
    bench.script("import helper\nprint(open(os.path.expanduser('~/corpus/part.txt')).read())")
    given = (
        "launcher.setup=['export PYTHONPATH=~/site-packages']",
        f"launcher.python={sys.executable}",
    )
    try:
        printed = bench.sweep_here(*boxes.options, *given, code=2)
    finally:
        for path in (boxes.homes["box2"] / "corpus", *boxes.folder.glob("box?/site-packages")):
            shutil.rmtree(path)
    assert f"box1: it lacks {here}/home/corpus/part.txt" in printed
    assert f"box2: its {here}/home/corpus/part.txt lacks files, or has other data" in printed
    assert "box2: it has helper 2.0, and this machine has 1.0" in printed
    assert not list(bench.results.glob("runs/*"))


def listening(processes):
    return [
        (" ".join(process.cmdline()), each.laddr)
        for process in processes
        for each in process.net_connections("inet")
        if each.status == psutil.CONN_LISTEN
    ]


def test_a_running_sweep_its_ports_its_secrets_and_stopping_a_run(boxes, here, tmp_path):
    with Bench(here) as bench:
        bench.put(".env", f"API_KEY={TOKEN}a\n")
        bench.put("keys.py", f"api_key = '{TOKEN}b'\n")
        body = f"""
            import keys
            got = [open(".env").read().strip(), keys.api_key, os.environ["HF_TOKEN"], args.api_key]
            assert [each[-1] for each in got] == list("abcd")
            print(*got)
            for epoch in range(1, 10_000):
                print(f"epoch {{epoch}}: accuracy={{score}}")
                if os.path.exists({str(tmp_path)!r} + "/go") and not args.wide:
                    break
                time.sleep(0.2)
        """
        bench.script(body, header=HEADER.replace('"--resume"', '"--api_key"'))
        bench.write({"args": {"seed": "${seed}", "api_key": "${oc.env:MINE}"}}, seeds=1)
        bench.environment = {"HF_TOKEN": f"{TOKEN}c", "MINE": f"{TOKEN}d"}
        sweep = bench.start_sweep(*boxes.options, "workers=1")
        wait_until(lambda: len(list(bench.results.glob("runs/*/live.json"))) == 2, sweep)

        shown = json.loads(bench.run_here("status", "study=toy.yaml", "format=json"))
        assert "box1" in json.dumps(shown) and "box2" in json.dumps(shown)
        assert all(
            "epoch 1: accuracy" in p.read_text() for p in bench.results.glob("runs/*/*t.log")
        )
        on_disk = [*boxes.files(), *(p for p in bench.results.rglob("*") if p.is_file())]
        assert len(boxes.files("train.py")) >= 2
        assert not [p for p in on_disk if p.exists() and TOKEN.encode() in p.read_bytes()]
        assert not [p for p in boxes.files() if p.exists() and b"PRIVATE KEY" in p.read_bytes()]

        sessions = [
            each
            for s in boxes.servers.values()
            for each in psutil.Process(s.pid).children(recursive=True)
        ]
        ports = listening(
            [
                psutil.Process(sweep.pid),
                *psutil.Process(sweep.pid).children(recursive=True),
                *sessions,
            ]
        )
        kinds = sorted(
            "node" if " -P -m" in c and "ssh" not in c else c.split()[0] for c, _ in ports
        )
        # The scheduler and two workers, and both ends of the tunnels to each.
        assert kinds == [*["node"] * 3, *["ssh"] * 2, *["sshd:"] * 2]
        assert {address.ip for _, address in ports} == {"127.0.0.1"}
        for _, (_, port) in ports:
            assert not is_let_in(port, Security.temporary()) and not is_let_in(port, None)

        bench.run_here("stop", "study=toy.yaml", "only.variants=[Toy-W]")
        (tmp_path / "go").touch()
        finish(sweep)
        with patch.dict(os.environ, bench.environment):
            assert bench.states() == ["finished", "stopped"]
        wait_until(lambda: not boxes.processes(), seconds=60)


def is_let_in(port, security):
    """Whether Dask's server on a port answers a client with these keys, or with none."""

    async def ask():
        address = f"{'tls' if security else 'tcp'}://127.0.0.1:{port}"
        arguments = security.get_connection_args("client") if security else {}
        if security:  # It must be the server that refuses, so the client accepts any.
            arguments["ssl_context"].verify_mode = ssl.CERT_NONE
        async with rpc(address, connection_args=arguments, timeout=0.5) as server:
            return await server.identity()

    try:
        return bool(asyncio.run(ask()))
    except OSError:
        return False


def test_a_cluster_that_runs_already(tmp_path):
    with dask_cluster(tmp_path) as cluster, Bench(cluster.here) as bench:
        bench.environment = cluster.environment | {"HF_TOKEN": TOKEN}
        bench.script(
            'time.sleep(600 * os.path.exists("wait"))\nprint(f"epoch 1: accuracy={score}")'
        )
        bench.put("wait", "")
        sweep = bench.start_sweep(*cluster.options)
        wait_until(lambda: any(bench.results.glob("runs/*/result.json")), sweep)
        sweep.kill()
        wait_until(lambda: len(cluster.processes()) == 2, seconds=60)  # Dask's own are left.

        (bench.folder / "wait").unlink()
        bench.sweep(*cluster.options)
        assert bench.finals() == [0.5, 0.75, 0.5 + 1 / 64, 0.75 + 1 / 64]
        assert not [log for log in tmp_path.glob("*.log") if TOKEN in log.read_text()]

        port = int(cluster.options[1].rpartition(":")[2])
        files = {"tls_ca_file": "cert", "tls_client_cert": "cert", "tls_client_key": "key"}
        own = Security(**{name: f"{tmp_path}/{file}.pem" for name, file in files.items()})
        assert is_let_in(port, own) and not is_let_in(port, Security.temporary())
