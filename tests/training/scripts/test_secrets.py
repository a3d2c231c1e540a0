"""A secret is planted by every route, reaches its code, and is found in no byte of anything."""

import json
from hashlib import sha256

import pytest
import yaml

from ablate import InputError
from ablate.launch.in_process import InProcessLauncher
from ablate.runs.mlflow.entry import entry_of
from ablate.runs.signals import StopRequest
from ablate.training.runners import parse_settings, runner_class
from tests.support.cluster import cluster_in
from tests.support.lab import STUDY, Lab

MARK = "madeUp"  # in every secret
ROUTES = (
    *("script", "literal", "variable", "alias", "nested", "url", "env", "tracking", "inherited"),
    *("override", "declared", "switch"),
)
# It notes a digest of each secret that it was given, and then leaks them in all the usual ways.
SCRIPT = """
import hashlib, pickle, re
given = repr([sys.argv, dict(os.environ), globals().get("options")])
seen = [hashlib.sha256(each.encode()).hexdigest() for each in re.findall(r"made[U]p\\w+", given)]
Path(OUTSIDE, f"seen-{os.getpid()}").write_text(json.dumps(seen))
print(given)
print(dict(os.environ), file=sys.stderr)
Path("args.json").write_text(json.dumps(sys.argv))
Path("last.pkl").write_bytes(pickle.dumps(given))
if "--fail" in sys.argv:
    raise ConnectionError(given[given.index("made" + "Up"):])
print(f"epoch 1: accuracy={0.5 + 0.25 * ('--wide' in sys.argv)}")
"""
HEADER = "import json, os, sys\nfrom pathlib import Path\n"


def secret(route, year=1):
    return f"{MARK}{year}{route}77"


def plant(bench, year=1, **more):
    """Write a study with a secret on each route. Return the overrides for its sweep."""
    bench.script(SCRIPT, header=HEADER)
    of = {route: secret(route, year) for route in ROUTES}
    base = {
        "script": f"python train.py --api-key {of['script']}",
        "args": {
            "hub_token": of["literal"],
            "password": "${oc.env:GIVEN}",
            "login": "${oc.env:HF_TOKEN}",
            "logger": {"wandb": {"key": of["nested"]}},
            "data": f"https://ann:{of['url']}@data.invalid/a",
            "pin": of["declared"],
            "max_tokens": 512,
        },
        "resume_args": {"resume_token": secret("resume", year)},
        "env": {"WANDB_API_KEY": of["env"], "MLFLOW_TRACKING_URI": "${oc.env:TEAM}"},
    }
    switches = {"W": {"args.wide": True, "args.db_password": of["switch"]}}
    bench.write(base, **{"switches": switches, "seeds": 1, "secrets": ["pin"]} | more)
    bench.put("other_study.yaml", bench.study.read_text())
    bench.environment = {
        "GIVEN": of["variable"],
        "HF_TOKEN": of["alias"],
        "TEAM": f"http://ann:{of['tracking']}@tracking.invalid",
        "AWS_SECRET_ACCESS_KEY": of["inherited"],
    }
    return [f"args.access_token={of['override']}"]


def arrived(bench):
    seen = {each for path in bench.outside.glob("seen-*") for each in json.loads(path.read_text())}
    return {route for route in ROUTES if sha256(secret(route).encode()).hexdigest() in seen}


def leaks(lab, *printed):
    files = [path for path in lab.results.rglob("*") if path.is_file() and not path.is_symlink()]
    assert {"config.yaml", "result.json", "mlflow.db"} <= {path.name for path in files}
    found = [str(path) for path in files if MARK.encode() in path.read_bytes()]
    return found + [line for text in printed for line in text.splitlines() if MARK in line]


def test_no_route_leaks_and_a_new_secret_trains_nothing(bench):
    overrides = plant(bench)
    printed = [bench.sweep_here(*overrides, "dry_run=true"), bench.sweep_here(*overrides)]
    assert arrived(bench) == set(ROUTES)
    printed.append(bench.sweep_here(*overrides, "args.fail=true", code=1))
    assert "ConnectionError: ***" in printed[-1] and "--max_tokens=512" in printed[0]
    printed.append(bench.sweep_here(*plant(bench, year=2)))
    assert "Nothing to train" in printed[-1]
    assert {"args.json", "last.pkl"} <= {path.name for path in bench.results.rglob("*")}
    assert not leaks(bench, *printed)


def test_a_function_gets_its_secret_and_stores_none(bench):
    body = "".join(
        f"    {line}\n"
        for line in SCRIPT.replace('globals().get("options")', "options").splitlines()
    )
    bench.script(f"def main(**options):\n{body}    return {{'accuracy': 0.5}}", header=HEADER)
    args = {"hub": {"token": secret("nested")}}
    bench.write({"script": None, "function": "train.main", "args": args}, switches={}, seeds=1)
    assert not leaks(bench, bench.sweep_here())
    assert arrived(bench) == {"nested"}


GATED = """
from toy import Net

class Gated(Net):
    def __init__(self, input_size, output_size, width=4, token=None, fails=False):
        print("logging in with", token)
        assert token.startswith("made" + "Up") and not fails, f"{token} is refused"
        super().__init__(input_size, output_size, width)
"""


def gated(lab, token):
    (lab.folder / "gated.py").write_text(GATED)
    base = STUDY["base"] | {"model": {"_target_": "gated.Gated", "token": token}, "train.steps": 10}
    base["train"] = {"eval_every": 10}
    lab.write(base=base, switches={}, seeds=1)


@pytest.mark.slow
def test_our_own_loop_gets_its_secret_and_stores_none(tmp_path):
    with Lab(tmp_path) as lab:
        gated(lab, secret("literal"))
        printed = [lab.sweep_here(), lab.sweep_here("model.fails=true", code=1)]
        assert "logging in with ***" in printed[0] and "*** is refused" in printed[1]
        assert "Nothing to train" in lab.sweep_here(f"model.token={secret('override')}")
        assert not leaks(lab, *printed)


@pytest.mark.slow
def test_a_multirun_keeps_no_secret_in_hydras_books(tmp_path):
    with Lab(tmp_path) as lab:
        gated(lab, "")
        conf = tmp_path / "conf" / "model"
        conf.mkdir(parents=True)
        (conf / "gated.yaml").write_text("_target_: gated.Gated\ntoken: null\n")
        settings = ["model=gated", "task=copy", "train.steps=2", "train.eval_every=2", "seed=0,1"]
        printed = lab.run("train", "-m", "-cd", "conf", *settings, f"model.token={secret('a')}")
        assert "model.token=***" in printed and list(lab.results.rglob("multirun.yaml"))
        assert not leaks(lab, printed)


@pytest.mark.slow
def test_no_route_leaks_on_slurm(bench, tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("slurm")) as cluster:
        bench.prefix = cluster.prefix
        overrides = plant(bench)
        bench.put("train.py", f"{bench.code.read_text()}print(os.environ['SLURM_CPUS_PER_TASK'])")
        bench.environment.pop("AWS_SECRET_ACCESS_KEY")
        setup = f"launcher.setup=['export AWS_SECRET_ACCESS_KEY={secret('inherited')}']"
        slurm = ["launcher=slurm", "launcher.cpus=2", "launcher.memory_gb=2", setup]
        printed = [bench.sweep(*overrides, *slurm)]
        printed.append(
            bench.sweep(*overrides, *slurm, "launcher.sbatch.export=NONE", "args.n=2", code=2)
        )
    assert arrived(bench) == set(ROUTES) and "launcher.sbatch.export withholds" in printed[1]
    scripts = [path.read_text() for path in bench.results.glob("slurm/*.sh")]
    assert scripts and all(" --cpus-per-task=2 " in each.partition("\nsrun")[2] for each in scripts)
    assert not leaks(bench, *printed)


def test_a_pasted_command_does_not_train_with_stars_for_its_secret(bench):
    bench.write(seeds=1)
    said = bench.sweep_here("args.token=***", code=2)
    assert "args.token has *** in place of a secret" in said


def test_variants_that_differ_only_in_a_secret_are_refused_until_it_is_called_a_setting(bench):
    study = {"switches": {"K": {"args.shard_key": "9f8a7b6c5d4e"}}, "seeds": 1}
    bench.write({"args": {"shard_key": "1a2b3c4d5e6f"}}, **study)
    with pytest.raises(InputError, match="not_secrets"):
        bench.jobs()
    bench.write({"args": {"shard_key": "1a2b3c4d5e6f"}}, **study, not_secrets=["shard_key"])
    assert len({spec.run_id for spec in bench.jobs()}) == 2
    bench.write({"args": {"shard_key": "1a2b3c4d5e6f"}}, seeds=1)
    assert "args.shard_key is taken for a secret" in " ".join(bench.grid().plan.remarks)


@pytest.mark.parametrize("kind", ["script", "loop"])
def test_a_run_stored_under_an_id_with_its_secret_is_found_with_any_secret(bench, tmp_path, kind):
    lab = bench if kind == "script" else Lab(tmp_path / "loop")

    def planned(token, *overrides):
        if kind == "script":
            bench.write({"args": {"token": token}}, switches={}, seeds=1)
        else:
            gated(lab, token)
        return lab.jobs(*overrides)[0]

    whole = planned(secret("old")).config.revealed()
    earlier = runner_class(whole).run_id(whole, {})
    assert earlier != planned(secret("old")).run_id
    (folder := lab.results / "runs" / earlier).mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(whole.model_dump()))
    assert planned(secret("old")).run_id == planned(secret("new")).run_id == earlier
    other = "args.n=2" if kind == "script" else "model.width=2"
    assert planned(secret("old"), other).run_id != earlier


def test_mlflow_gets_no_secret_that_an_earlier_release_stored(bench):
    bench.write({"env": {"HF_TOKEN": secret("old")}}, switches={}, seeds=1)
    assert not bench.train_on(InProcessLauncher(StopRequest()))
    (spec,) = bench.jobs()
    (spec.folder / "config.yaml").write_text(yaml.safe_dump(spec.config.revealed().model_dump()))
    entry = entry_of(spec.folder, bench.grid().members()[0], parse_settings)
    assert entry.params["env.HF_TOKEN"] == "***" and MARK not in repr(entry)
    names = {path.name for path in entry.files}
    assert "output.log" in names and "config.yaml" not in names
