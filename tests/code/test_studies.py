"""Studies whose switches are code: what each run gets, what is reused, and what is reported."""

import random
import shlex
import subprocess
import sys

import pytest
import torch

import ablate
from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.study.request import read_request
from ablate.study.rounds import Rounds
from ablate.training.status import status
from tests.support.bench import Bench
from tests.support.history import History
from tests.support.lab import STUDY, in_this_process

MODEL = "A = 0\n\n\nB = 0\n\n\nC = 0\n"
TRAIN = """
import model
print(f"epoch 1: accuracy={model.A + model.B + model.C + args.seed / 64}")
"""
SWITCHES = {"a": {"changes.a": "a"}, "b": {"changes.b": "b"}}


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        bench.script(TRAIN)
        files = {"model.py": MODEL, "train.py": bench.code.read_text(), "README.md": ""}
        bench.history = History(bench.folder, files | {".gitignore": "results/\n*.log\n"})
        bench.history.branch("a", {"model.py": ("A = 0", "A = 1")})
        bench.history.branch("b", {"model.py": ("B = 0", "B = 2")})
        bench.write(switches=SWITCHES, seeds=1)
        yield bench


def due(bench, *overrides):
    """The variants that are not done, or are stale."""
    states = map(status, bench.jobs(*overrides))
    return [each.spec.variant for each in states if each.is_stale or not each.is_done]


def test_only_the_variants_of_a_branch_that_moved_are_stale(bench, pool):
    history = bench.history
    assert not bench.train_on(pool)
    assert bench.finals() == [0, 1, 2, 3]

    history.commit({"README.md": "More", "plot.py": "", "model.py": ("C = 0", "C = 0  # of c")})
    history.git("rebase", "-q", "main", "a")
    history.git("checkout", "-q", "main")
    history.git("branch", "-m", "b", "renamed")
    bench.write(switches=SWITCHES | {"b": {"changes.other": "renamed"}}, seeds=1)
    assert due(bench) == []

    assert [status(job).is_stale for job in bench.jobs("constants.C=1")] == [False] * 4
    history.branch("a", {"model.py": ("A = 1", "A = 4")})
    assert [status(job).is_stale for job in bench.jobs()] == [False, True, False, True]
    assert not bench.train_on(pool, "stale=rerun")
    assert (due(bench), bench.finals()) == ([], [0, 4, 2, 6])

    history.git("branch", "-f", "a", "a^")
    assert (due(bench), bench.finals()) == ([], [0, 1, 2, 3])


def test_equal_code_shares_its_runs_however_it_is_named(bench, pool):
    bench.write(switches={"a": {"changes.a": "a"}}, seeds=1)
    assert not bench.train_on(pool)
    ids = [job.run_id for job in bench.jobs()]
    for base, other in [("main", {"commit": "a"}), ("HEAD", {"constants.A": 1})]:
        bench.write({"commit": base}, switches={}, variants={"Other": other}, seeds=1)
        assert [job.run_id for job in bench.jobs()] == ids
    bench.history.git("checkout", "-q", "a")
    bench.write(switches={}, seeds=1)
    assert (due(bench), bench.finals()) == ([], [1])


def test_a_changed_file_that_no_run_is_seen_to_read_still_gets_runs_of_its_own(bench, pool):
    bench.write(switches={}, seeds=1)
    assert not bench.train_on(pool)
    bench.history.branch("table", {"table.bin": "for a compiled library"})
    bench.history.branch("docs", {"README.md": "More"})
    assert (due(bench, "commit=table"), due(bench, "commit=docs")) == (["Toy"], [])


def test_a_file_that_may_be_read_unseen_counts_also_when_it_is_checked_out(bench, pool):
    history = bench.history
    bench.write({"commit": "main"}, switches={}, seeds=1)
    assert not bench.train_on(pool)
    history.commit({"other.yaml": "base: {}\nseeds: 2\n", "idea.patch": ""})
    assert due(bench) == []
    history.commit({"kernel.h": "for a compiler"})
    assert due(bench) == ["Toy"]


def test_a_run_that_was_set_aside_serves_its_commit(bench, pool):
    bench.write(switches={}, seeds=1)
    assert not bench.train_on(pool)
    bench.history.commit({"model.py": ("C = 0", "C = 5")})
    assert not bench.train_on(pool, "stale=rerun")
    bench.write(switches={}, variants={"Old": {"commit": "main^"}}, seeds=1)
    assert (due(bench), bench.finals()) == ([], [5, 0])
    for job in bench.jobs():
        job.folder.bring_back()
    assert (due(bench), bench.finals()) == ([], [5, 0])
    assert not any((bench.results / "set-aside").iterdir())


def test_a_constant_that_an_option_would_replace_is_refused(bench):
    bench.write({"args.C": 1}, switches={"c": {"constants.model.C": 2}}, seeds=1)
    with pytest.raises(InputError, match=r"Vary args\.C instead"):
        bench.jobs()


def test_constants_follow_the_seed_in_factors_and_trials(bench):
    def models(jobs):
        texts = (open(job.overlay["model.py"]).read() for job in jobs)  # noqa: PTH123, SIM115
        return [[int(word) for word in text.split() if word.isdigit()] for text in texts]

    factors = {"constants.A": [1, 2]}
    bench.write({"constants": {"C": "${seed}"}}, switches={}, factors=factors, seeds=2)
    assert models(bench.jobs()) == [[1, 0, 0], [2, 0, 0], [1, 0, 1], [2, 0, 1]]
    bench.write(switches={"a": SWITCHES["a"]}, tune={"constants.B": [3, 4], "by": "val_loss"})
    trials = Rounds(read_request(bench.arguments(), SWEEP_OPTIONS)).trials
    assert models(trials[:4]) == [[0, 3, 0], [0, 4, 0], [1, 3, 0], [1, 4, 0]]


def test_a_conflict_offers_a_line_that_avoids_it(bench):
    bench.history.branch("rival", {"model.py": ("A = 0", "A = 5")})
    bench.write(switches=SWITCHES | {"no": {"changes": {"x": "rival"}}}, seeds=1)
    with pytest.raises(InputError, match=r"switches a and no conflict in model\.py") as caught:
        bench.jobs()
    with bench.study.open("a") as study:
        study.write(str(caught.value).splitlines()[-1].strip())
    assert len(bench.jobs()) == 6


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ({"changes.x": "main"}, "the same code and settings"),
        ({"commit": "HEAD"}, "the same code and settings"),
        ({"commit": "--all"}, "looks like an option"),
        ({"commit": "v9"}, "Toy-X: commit: There is no revision v9"),
        ({"changes": "a"}, "changes.mine: BRANCH"),
        ({"changes.x": {"undo": "a"}}, "changes.x cannot be"),
        ({"constants.D": 1}, "no module or class body assigns D"),
        ({"constants.API_KEY": "k-1234567890"}, "taken for a secret"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(bench, switch, message):
    bench.write(switches={"X": switch})
    assert message in bench.sweep_here(code=2)
    assert not bench.results.exists()


def test_the_plan_has_each_diff_and_its_commits_without_secrets(bench):
    history = bench.history
    history.branch("b", {"keys.py": "api_key = 'k-1234567890'\n", ".env": "A=k-0987654321\n"})
    history.branch("on-a", {"model.py": ("A = 1", "A = 3")}, start="a")
    switches = SWITCHES | {"more": {"changes.more": "on-a^!"}, "W": {"args.wide": True}}
    bench.write(
        switches=switches,
        design="cumulative",
        baselines={"Old": {"commit": "a", "args.wide": True}},
    )
    a, b, more, old = bench.grid().plan.code
    assert (
        a.commits == old.commits == [history.git("log", "-1", "--abbrev=10", "--format=%h %s", "a")]
    )
    assert "\n-A = 0\n+A = 1\n" in a.diff
    assert "\n-A = 1\n+A = 3\n" in more.diff
    assert (b.files, len(b.commits)) == (3, 2)
    assert "k-" not in b.diff


@pytest.mark.parametrize("has_finder", [False, True])
def test_an_editable_install_trains_the_variants_code(bench, pool, has_finder):
    history = bench.history
    history.commit({"src/lib/__init__.py": "", "src/lib/net.py": "DEPTH = 1\n"})
    history.branch("deep", {"src/lib/net.py": "DEPTH = 2\n"})
    bench.script('from lib import net\nprint(f"epoch 1: accuracy={net.DEPTH}")')
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench.outside], check=True)
    (packages,) = bench.outside.glob("lib/*/site-packages")
    line = str(bench.folder / "src")
    if has_finder:  # as setuptools installs a project that has no src layout
        from setuptools.command.editable_wheel import _finder_template

        finder = _finder_template("lib", {"lib": f"{line}/lib"}, {})
        (packages / "__editable___lib_finder.py").write_text(finder)
        line = "import __editable___lib_finder; __editable___lib_finder.install()"
    (packages / "__editable__.lib.pth").write_text(f"{line}\n")
    script = f"{bench.outside}/bin/python train.py"
    bench.write({"script": script}, switches={"deep": {"changes.x": "deep"}}, seeds=1)
    assert not bench.train_on(pool)
    assert bench.finals() == [1, 2]


def test_a_function_gets_its_code_and_moved_seeds(bench, pool):
    bench.put(
        "fit.py", "import random, model\ndef fit(): return model.A + random.Random(7).random()"
    )
    base = {"script": None, "function": "fit.fit", "args": {}, "reseed": True}
    bench.write(base | {"task": {"direction": "max"}}, switches={"a": SWITCHES["a"]})
    assert not bench.train_on(pool)
    draws = [random.Random(seed).random() for seed in (7, 1_000_010)]
    assert bench.finals() == [a + draw for draw in draws for a in (0, 1)]


NET = """
import torch
WIDTH = 2
DRAWN = torch.rand(1, generator=torch.Generator().manual_seed(7))

class Net(torch.nn.Sequential):
    def __init__(self, input_size, output_size):
        torch.manual_seed(7)
        super().__init__(torch.nn.Linear(input_size, WIDTH), torch.nn.Linear(WIDTH, output_size))
        self.register_buffer("drawn", torch.cat([DRAWN, torch.tensor([torch.initial_seed()])]))
"""


@pytest.mark.slow
def test_our_own_loop_trains_and_loads_each_variants_code(lab):
    history = History(lab.folder, {"own_net.py": NET})
    history.branch("wide", {"own_net.py": ("WIDTH = 2", "WIDTH = 3")})
    base = STUDY["base"] | {"model": {"_target_": "own_net.Net"}, "reseed": True}
    base["train"] = {"steps": 2, "eval_every": 2, "batch_size": 2}
    variants = {"Wide": {"changes.x": "wide"}, "Wider": {"constants.WIDTH": 4}}
    lab.write(base=base, switches={}, variants=variants)
    lab.sweep()
    assert "Nothing to train" in lab.sweep_here()
    with in_this_process():
        for variant, width in (("Wide", 3), ("Toy", 2), ("Wider", 4)):
            model = ablate.load_model(lab.study, *lab.arguments()[1:], variant=variant, seed=1)
            drawn = torch.rand(1, generator=torch.Generator().manual_seed(1_000_010)).item()
            assert (model[0].out_features, model.drawn.tolist()) == (width, [drawn, 1_000_010])
    history.branch("wide", {"own_net.py": ("WIDTH = 3", "WIDTH = 5")})
    assert due(lab) == ["Wide", "Wide"]


@pytest.mark.slow
def test_a_cards_command_checks_out_the_code_after_its_branch_is_gone(bench):
    history = bench.history
    history.branch("a", {"<b>.py": "", "credentials.json": "{}"})
    history.write({"model.py": ("C = 0", "C = 8")})
    before = {p: c for p, c in history.everything().items() if ".git" in p.parts}
    bench.write(switches={"a": SWITCHES["a"]}, seeds=1)
    bench.sweep_here()
    assert {p: c for p, c in history.everything().items() if ".git" in p.parts} == before
    page = (bench.results / "toy" / "report.html").read_text()
    assert "+A = 1" in page
    assert "b/&lt;b&gt;.py" in page
    command = "git clone" + page.rpartition("git clone")[2].partition("<")[0]
    history.git("branch", "-D", "a")
    history.git("reflog", "expire", "--expire=now", "--all")
    history.git("gc", "-q", "--prune=now")
    history.git(*shlex.split(command)[1:])
    clone = bench.folder / command.split()[-1]
    assert (clone / "model.py").read_text().split()[2::3] == ["1", "0", "8"]
    assert not (clone / "credentials.json").exists()
