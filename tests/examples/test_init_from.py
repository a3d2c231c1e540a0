"""`ablate init --from`. A study's commands are given to the script's own, real parser."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import ablate
from ablate.cli import main
from ablate.cli.scaffold.seeding import seed_setting
from ablate.config.options import SWEEP_OPTIONS
from ablate.config.schema import read_yaml
from ablate.study.grid import expand
from ablate.study.request import read_request
from ablate.training.scripts.settings import command
from ablate.training.scripts.workspace import ScriptRun
from tests.support.history import History

LIBRARIES = Path(__file__).parents[1] / "training" / "scripts" / "libraries"
HEAD = """
import argparse
def str2bool(text): return text.lower() in ("yes", "true")
def strict(text): return {"True": True, "False": False}[text]
parser = argparse.ArgumentParser()
"""
TAIL = """
args = vars(parser.parse_args())
if not args:
    print(f"epoch {1}: val_loss={0.5}")
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text), encoding="utf-8")


def init(body, head=HEAD, tail=TAIL):
    write("train.py", head + dedent(body) + tail)
    assert main(["init", "--from", "train.py"]) == 0
    return Path("train_study.yaml")


def options(*lines):
    return "\n".join(f"parser.add_argument({line})" for line in lines)


def commands(study, seed=3):
    grid = expand(read_request([f"study={study}", f"study.seeds=[{seed}]"], SWEEP_OPTIONS))
    return {spec.variant: command(spec.config)[1:] for spec in grid.runs}


@pytest.fixture
def parsed(monkeypatch):
    """Return, for each variant, the `args` that the script ends up with."""

    def run(words):
        monkeypatch.setattr(sys, "argv", words)
        return runpy.run_path(words[0], run_name="__main__")["args"]

    return lambda study: {name: run(words) for name, words in commands(study).items()}


def edit(study, pattern, replacement):
    study.write_text(re.sub(pattern, replacement, study.read_text("utf-8")), "utf-8")


@pytest.mark.parametrize(
    ("lines", "name", "default"),
    [
        (["'--norm', action='store_true'"], "norm", False),
        (["'-n', '--norm', action='store_true'"], "norm", False),
        (["'-norm', action='store_true'"], "norm", False),
        (["'--norm', action='store_false'"], "no-norm", True),
        (["'--no-norm', dest='norm', action='store_false'"], "no-norm", True),
        (["'--norm', action='store_const', const=True, default=False"], "norm", False),
        (["'--norm', action=argparse.BooleanOptionalAction"], "norm", False),
        (["'--norm', action=argparse.BooleanOptionalAction, default=True"], "no-norm", True),
        (["'--norm', type=bool, default=False"], "norm", False),
        (["'--norm', type=bool, default=True"], "no-norm", True),
        (["'--norm', type=bool, default='False'"], "no-norm", True),
        (["'--norm', default=True"], "no-norm", True),
        (["'--norm', type=str2bool, nargs='?', const=True, default=True"], "no-norm", True),
        (["'--norm', type=str2bool, default='no'"], "norm", False),
        (["'--norm', type=strict, default=True"], "no-norm", True),
        (["'--norm', type=eval, default=True"], "no-norm", True),
        (["'--norm', type=lambda x: x == 'true', default=False"], "norm", False),
        (["'--norm', type=lambda x: bool(int(x)), default=True"], "no-norm", True),
        (["'--norm', type=int, choices=[0, 1], default=1"], "no-norm", True),
        (
            ["'--plain', dest='norm', action='store_false'", "'--norm', action='store_true'"],
            "plain",
            True,
        ),
    ],
)
def test_a_switch_turns_its_option_from_the_default(lines, name, default, parsed):
    found = parsed(init(options(*lines)))
    values = {variant: bool(args["norm"]) for variant, args in found.items()}
    assert values == {"train": default, f"train +{name}": not default}


def test_set_defaults_decides_which_of_two_flags_is_the_change(parsed):
    pair = options("'--ema', action='store_true'", "'--no-ema', dest='ema', action='store_false'")
    study = init(f"{pair}\nparser.set_defaults(ema=True)")
    assert parsed(study) == {"train": {"ema": True}, "train +no-ema": {"ema": False}}


@pytest.mark.parametrize("flag", ["--seed", "--random-seed", "--manualSeed", "-seed", "seed"])
def test_the_seed_is_passed_and_a_data_seed_is_not(flag, parsed):
    lines = ["'--data-seed', default=7", f"'{flag}', type=int", "'--norm', action='store_true'"]
    assert list(parsed(init(options(*lines)))["train"].values()) == [7, 3, False]


@pytest.mark.parametrize(
    ("code", "note", "is_on"),
    [
        ("", "No seed option", True),
        ("def f(): torch.manual_seed(1337 + rank)", "fixes a seed, in torch.manual_seed", True),
        ("SEED = 1\nset_seed(SEED)", "fixes a seed, in set_seed", True),
        (options("'--seed'") + "\nnp.random.seed(0)", "fixes a seed", False),
    ],
)
def test_reseed_is_offered_with_its_caveat(code, note, is_on, capsys):
    study = init(code)
    assert re.search(f"{note}.*data split", " ".join(capsys.readouterr().out.split()))
    assert "reseed: true" in study.read_text()
    assert read_yaml(study)["base"].get("reseed", False) is is_on


def test_constants_are_offered_under_names_that_set_them():
    write("net.py", "DEPTH = 8  # layers\nclass Config:\n  BIAS = True")
    write("unused.py", "BIAS = False")
    body = "import net\nnet.Config\nEMA = False\nAPI_KEY = 'k-12345678'\nstep = 0\nstep += 1"
    study = init(body, head="")
    assert read_yaml(study)["switches"] == {
        "ema": {"constants.EMA": True},
        "no-bias": {"constants.Config.BIAS": False},
    }
    assert "# depth: {constants.DEPTH: 8}  # layers" in study.read_text()
    assert not re.search("k-123|constants.step", study.read_text())


def test_a_configurator_takes_constants_as_options():
    study = init("seed = 1\nbias = False\nexec(open('configurator.py').read())", head="")
    assert commands(study)["train +bias"] == ["train.py", "--seed=3", "--bias=True"]


def test_unmerged_branches_are_switches_if_they_merge():
    history = History(".", {"net.py": "a = f()\n", "old.py": "a\n"})
    history.branch("try/v1.2", {"net.py": "b = f()\n"})
    history.branch("rival", {"net.py": "c = f()\n"})
    history.branch("docs", {"README.md": ""})
    history.branch("behind", {"old.py": "b\n"})
    history.commit({"old.py": "c\n"})
    history.git("branch", "merged")
    study = init("")
    assert read_yaml(study)["switches"] == {
        "try/v1.2": {"changes.try_v1_2": "try/v1.2"},
        "rival": {"changes.rival": "rival"},
    }
    assert len(commands(study)) == 3
    assert re.search("# behind: .* conflicts with your code, in old.py", study.read_text())


TYRO = """
    from dataclasses import dataclass, field
    from typing import Literal
    import tyro

    @dataclass
    class Model:
        use_bias: bool = True
        kind: Literal["a", "b"] = "a"

    @dataclass
    class Common:
        seed: int = 1

    @dataclass
    class Args(Common):
        model: Model = field(default_factory=Model)
        ema: bool = False
        '''average the weights'''
        clip: bool | None = True

    args = tyro.cli(Args)
"""


def test_a_dataclass_that_tyro_reads_gives_its_flags():
    study = init(TYRO, head="", tail="print('loss', 1)")
    every = ["--seed=3", "--model.no-use-bias", "--ema", "--clip=False"]
    assert list(commands(study).values())[-1] == ["train.py", *every]
    assert "# average the weights" in study.read_text()
    assert "{args.model.kind: [a, b]}" in study.read_text()


def test_the_seed_option_is_that_of_the_code_that_will_run():
    write("train.py", HEAD)
    write("other.py", HEAD + options("'--seed'"))
    assert seed_setting("python train.py", Path.cwd()) == {}
    overlay = {Path.cwd() / "train.py": "other.py"}
    assert seed_setting("python -m train", Path.cwd(), overlay) == {"args.seed": "${seed}"}


def test_options_that_are_not_about_the_model_work_once_uncommented(parsed):
    aside = ["no-cuda", "verbose", "dry-run", "resume", "save-model", "useWandb", "eval_only"]
    kept = ["test-time-flip", "log-targets"]
    study = init(options(*(f"'--{name}', action='store_true'" for name in aside + kept)))
    assert list(read_yaml(study)["switches"]) == kept
    edit(study, r"# (verbose:)", r"\1")
    assert parsed(study)["train +verbose"]["verbose"] is True


def test_many_switches_are_tried_one_at_a_time(parsed, capsys):
    study = init(options(*(f"'--part{n}', action='store_true'" for n in range(30))))
    assert [sum(args.values()) for args in parsed(study).values()] == [0] + [1] * 8
    assert "9 variants x 5 seeds" in capsys.readouterr().out
    assert "# part29: " in study.read_text()


def test_flags_that_exclude_each_other_are_never_combined(parsed):
    study = init("""
        group = parser.add_argument_group("model").add_mutually_exclusive_group()
        group.add_argument("--relu", action="store_true")
        group.add_argument("--gelu", action="store_true")
    """)
    assert [sum(args.values()) for args in parsed(study).values()] == [0, 1, 1]


def test_odd_names_and_text_stay_text(parsed):
    levels = ["no", "1e3", "${seed}", "a\\${b}", "a: b, #c", "é\n", "null", "", "0o7"]
    names = ["on", "no", "null", "1e3", "größe", "a.b"]
    help = "Two\nlines: ${oops} \x1b[0m \u2028seeds: 9 \udc80"
    study = init(
        f"LEVELS = {levels!r}\n"
        + options(
            *(f"'--{name}', action='store_true', help={help!r}" for name in names),
            "'--kind', choices=LEVELS, default='1e3'",
        )
    )
    assert list(read_yaml(study)["switches"]) == names
    edit(study, r"(?m)^# (factors:|  kind)", r"\1")
    found = list(parsed(study).values())
    assert found[0]["kind"] == "1e3"
    assert {args["kind"] for args in found} == set(levels)
    assert [name for args in found for name in names if args[name]] == names


def test_what_cannot_be_known_is_marked_and_refused_until_filled_in(parsed, capsys):
    lines = ["'data'", "'extra', nargs='?'", "'--arch', required=True, choices=['a', 'b']"]
    study = init(options(*lines), tail="\nargs = vars(parser.parse_args())")
    rows = study.read_text().splitlines()
    marked = [number for number, row in enumerate(rows, 1) if "???" in row]
    assert [int(n) for n in re.findall(r"line (\d+):", capsys.readouterr().out)] == marked
    assert [rows[n - 1].split(":")[0].strip() for n in marked] == [
        *("script", "arch", "metric", "change")
    ]
    values = ["python train.py mine", "a", "loss", "{args.arch: b}"]
    for value in values:
        assert main(["sweep", f"study={study}", "dry_run=true"]) == 2
        assert "is still ???" in capsys.readouterr().err
        study.write_text(study.read_text().replace("???", value, 1))
    assert parsed(study)["train +change"] == {"data": "mine", "extra": None, "arch": "b"}


def test_the_training_subcommand_is_chosen(parsed):
    study = init("""
        parser.add_argument("--seed", type=int)
        parser.add_argument("--early", action="store_true")
        commands = parser.add_subparsers()
        sub = commands.add_parser("sample")
        sub.add_argument("--greedy", action="store_true")
        sub = commands.add_parser("train")
        sub.add_argument("--norm", action="store_true")
    """)
    assert list(parsed(study).values()) == [
        {"seed": 3, "early": False, "norm": norm} for norm in (False, True)
    ]


def test_neighbours_are_read_where_the_script_uses_them_and_nothing_is_run():
    write("lib/__init__.py", "from .flags import build")
    write(
        "lib/flags.py",
        """
        open("ran", "w")
        def build(): return _more(parser.add_argument("--norm", action="store_true"))
        def _more(): group.add_argument("--seed")
        def unused(): parser.add_argument("--unused", action="store_true")
        """,
    )
    write(
        "net.py",
        """
        import train, broken
        class Net:
            def add_options(parser): parser.add_argument("--bias", action="store_true")
            def step(self): self.log("val_acc", 1)
        def parse_args(): parser.add_argument("--other", action="store_true")
        if __name__ == "__main__": parser.add_argument("--own", action="store_true")
        """,
    )
    write("broken.py", "print 1")
    body = "import net as n\nfrom lib import build\nopen('ran', 'w')\nn.Net\nbuild().parse_args()"
    study = read_yaml(init(body, "", ""))
    assert set(study["switches"]) == {"norm", "bias"}
    assert study["base"]["args"] == {"seed": "${seed}"}
    assert study["base"]["task"] == {"metric": "val_acc"}
    assert not Path("ran").exists()
    assert not list(Path().rglob("__pycache__"))


@pytest.mark.parametrize(
    ("code", "task"),
    [
        ("print(f'epoch {e} loss {a:.3f} | val loss {b:.3f}')", {"metric": "val_loss"}),
        ("print('Test set: Accuracy: {}/{}'.format(a, b))", {"metric": "test_accuracy"}),
        ("print('best acc %.2f%%, dev F1 %.2f' % (a, b))", {"metric": "dev_f1"}),
        ("log.info('step %d: val_ppl=%.2f', a, b)", {"metric": "val_ppl"}),
        ("print('val_error:', e, 'time:', t)", {"metric": "val_error"}),
        ("mlflow.log_metrics({'loss': a, 'auc': b})", {"metric": "auc"}),
        (
            "w.add_scalar('losses/value_loss', a); w.add_scalar('charts/return', b)",
            {"metric": "charts/return"},
        ),
        ("print('the loss is computed'); print(f'energy {e}')", {"metric": "???"}),
    ],
)
def test_the_metric_is_found_in_prints_and_logging_calls(code, task):
    assert read_yaml(init(code, "", ""))["base"]["task"] == task


def test_a_hydra_apps_switches_come_from_its_config():
    from hydra import compose, initialize_config_dir

    shutil.copytree(LIBRARIES / "hydra_tensorboard", "app")
    study = ablate.init_study("app", script="app/train.py")
    with initialize_config_dir(str(Path("app/conf").resolve()), version_base=None):
        configs = [compose("config", words[1:]) for words in commands(study).values()]
    assert [(each.seed, each.model.norm) for each in configs] == [(3, False), (3, True)]


def test_a_hugging_face_script_takes_values():
    shutil.copy(LIBRARIES / "hugging_face" / "train.py", ".")
    study = ablate.init_study("study.yaml", script="train.py")
    base = ["train.py", "--seed=3", "--output_dir=out", "--eval_strategy=epoch"]
    assert list(commands(study).values()) == [base, [*base, "--use_dropout=False"]]


def test_clicks_flags_are_switches(parsed):
    pytest.importorskip("click")
    script = """
        import click
        @click.command()
        @click.option("--seed", default=0)
        @click.option("--norm/--plain", default=True)
        @click.option("--bias", "-b", is_flag=True)
        def train(**given): return given
        args = train(standalone_mode=False)
    """
    found = parsed(init(script, head="", tail="if not args: print('loss', 1)"))
    assert found["train"] == {"seed": 3, "norm": True, "bias": False}
    assert found["train +plain +bias"] == {"seed": 3, "norm": False, "bias": True}


@pytest.mark.parametrize(
    ("code", "style"),
    [("", None), ("fire.Fire(main)", "values"), ("@hydra.main()\ndef main(cfg): pass", "hydra")],
)
def test_a_script_with_no_readable_options_gets_a_skeleton(code, style):
    study = read_yaml(init(code, "", ""))
    assert study["base"].get("args_style") == style
    assert (study["base"]["task"], study["switches"]) == ({"metric": "???"}, {"change": "???"})


@pytest.mark.parametrize("study", ["my study.yaml", "the src/a.yml", "studies/new/a.yaml"])
def test_the_study_finds_its_script_from_anywhere(study, capsys):
    script = Path("the src/it's ${x}.py")
    write(script, HEAD + options("'--norm', action='store_true'") + TAIL)
    assert main(["init", study, f"--from={script}"]) == 0
    printed = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert printed == ["ablate", "sweep", f"study={study}"]
    job = expand(read_request(printed[2:], SWEEP_OPTIONS)).runs[0]
    assert (ScriptRun(job).project.folder / command(job.config)[1]).samefile(script)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from"], "takes one value"),
        (["--from", "gone.py"], "does not exist"),
        (["--from", "."], "is a folder"),
        (["--from", "run.sh"], "not a .py file"),
        (["--from", "old.py"], "line 2"),
        (["--from", "deep.py"], "deep.py"),
        (["--from", "train.py"], "exists already"),
        (["--from", "train.py", "old.py"], "cannot be the study"),
        (["--from", "train.py", "runs.yaml"], "cannot be called runs"),
        (["--from", "train.py", "a.yaml", "b.yaml"], "at most one study"),
        (["new.py"], "init --from"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, cause, capsys):
    files = {"train.py": "", "train_study.yaml": "mine", "run.sh": "", "old.py": "\nprint 1"}
    files["deep.py"] = f"print({'+'.join(['a'] * 2_000)})"
    for name, text in files.items():
        Path(name).write_text(text)
    assert main(["init", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == files
