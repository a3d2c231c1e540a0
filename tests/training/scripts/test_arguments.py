"""Arguments arrive as they were typed, and `false` turns an option off."""

import json
from importlib.util import find_spec

import pytest
import yaml

from ablate import InputError
from ablate.launch.in_process import InProcessLauncher
from ablate.runs.identity import run_id
from ablate.runs.signals import StopRequest
from ablate.study.sweep import preflight
from ablate.training.scripts.declared import Source, misread, require_clear_switches
from ablate.training.scripts.settings import ScriptConfig, arguments, command, variables
from ablate.training.status import status

TEXTS = [
    *("0011", "8:1:1", "2_2_6", "12:30", "007", "0x1F", "0o17", "+5", "50_000", "12e4567"),
    *("-0.00001", "1e-3", "1E5", "1.10", ".5", "5.", "1234e56", "0.12345678901234567890"),
    *("no", "Yes", "off", "2027-01-31", "2027-01-31T09:30:00", "NaN"),
]


def configs(bench, base, *overrides, more=""):
    head = "seeds: 1\nbase:\n  task: {metric: accuracy}\n"
    runner = "" if "function" in base else "  script: python train.py\n"
    bench.study.write_text(f"{head}{runner}  {base}\n{more}")
    return [spec.config for spec in bench.jobs(*overrides)]


@pytest.mark.parametrize("text", TEXTS)
def test_a_value_arrives_as_typed_by_every_route(bench, text):
    study = f"env:\n    A: {text}\n  args:\n    a: {text}\n    b:\n    - {text}\n    c: ${{args.a}}"
    overrides = [f"args.d={text}", f"args.e=[{text},1]", f"study.base.args.f={text}"]
    config, _ = configs(bench, study, *overrides, more=f"factors:\n  g:\n  - {text}\n  - other")
    a, b, c, d, e, f, g = (f"--{name}" for name in "abcdefg")
    expected = [f"{a}={text}", b, text, f"{c}={text}", f"{f}={text}", f"{d}={text}", e, text, "1"]
    assert command(config)[2:] == [*expected, f"{g}={text}"]
    assert variables(config)["A"] == text


def test_ids_stay_for_what_was_passed_rightly_and_change_for_what_was_not(bench):
    right = "{lr: 1e-3, p: 0.10, n: 50_000, clip: [-0.00001], a: yes, b: False, to: 'lr${args.lr}'}"
    read = {"lr": 0.001, "p": 0.1, "n": 50000, "clip": [-1e-5], "a": True, "b": False}
    for text, args, is_same in [
        (right, read | {"to": "lr0.001"}, True),
        ("{m: 0011}", {"m": 9}, False),
    ]:
        configs(bench, f"args: {text}")
        earlier = run_id(["train"], 0, {"script": "python train.py", "args": args, "seed": 0})
        assert (bench.jobs()[0].run_id == earlier) == is_same


def test_versions_that_are_equal_as_numbers_are_two_runs(bench):
    both = configs(bench, "args: {data: 'v${args.v}'}", more="factors: {v: [1.1, 1.10]}")
    assert [command(each)[2:] for each in both] == [
        ["--data=v1.1", "--v=1.1"],
        ["--data=v1.10", "--v=1.10"],
    ]
    (alone,) = configs(bench, "args: {data: 'v${args.v}', v: 1.10}")
    assert command(alone) == command(both[1])


def test_a_function_gets_numbers_and_text(bench):
    (config,) = configs(bench, "function: a.b\n  args: {lr: 1e-3, split: 8:1:1, flip: no, n: 0x10}")
    given = arguments(config, "", is_resuming=False)
    assert repr(given) == "{'lr': 0.001, 'split': '8:1:1', 'flip': False, 'n': 16}"


def test_a_small_negative_number_is_not_taken_for_an_option():
    config = ScriptConfig(script="x", args={"clip": [-1e-5, 1e-5], "-e": -2.5e-7})
    assert command(config) == ["x", "--clip", "-0.00001", "1e-05", "-e", "-0.00000025"]


def argparse(*declarations, parse="p.parse_args()"):
    lines = [f"p.add_argument({each})" for each in declarations]
    return "\n".join(["import argparse", "p = argparse.ArgumentParser()", *lines, f"x = {parse}.x"])


def click(declaration):
    head = f"import click\n@click.command()\n@click.option({declaration})"
    return f"{head}\ndef f(x): return x\nx = f(standalone_mode=False)"


DATACLASS = "from dataclasses import dataclass\n@dataclass\nclass A:\n    x: bool = True\n"
CONFIGURATOR = """import ast, sys
for arg in sys.argv[1:]:
    globals()[arg[2:].split("=")[0]] = ast.literal_eval(arg.split("=")[1])"""
REFUSED = "refused"
# The script, whether its `x` is on when it is left out, and what it is once a study says false.
SCRIPTS = {
    "flag": (argparse("'--x', action='store_true'"), False, False),
    "pair": (argparse("'--x', action=argparse.BooleanOptionalAction, default=True"), True, False),
    "negative": (argparse("'--no-x', dest='x', action='store_false'"), True, False),
    "both": (
        argparse(
            "'--x', action='store_true', default=True", "'--nox', dest='x', action='store_false'"
        ),
        True,
        False,
    ),
    "converter": (argparse("'--x', type=lambda s: s == 'True', default=True"), True, False),
    "bool": (argparse("'--x', type=bool, default=True"), True, False),
    "int": (argparse("'--x', type=int, default=1"), True, 0),
    "word": (argparse("'--x', choices=['yes', 'no'], default='yes'"), True, "no"),
    "path": (argparse("'--x'"), False, None),
    "stuck": (argparse("'--x', action='store_true', default=True"), True, REFUSED),
    "inverted": (argparse("'--x', action='store_false'"), True, REFUSED),
    "any word is true": (argparse("'--x', default=True"), True, REFUSED),
    "click flag": (click("'--x', is_flag=True"), False, False),
    "click pair": (click("'--x/--without-x', default=True"), True, False),
    "click value": (click("'--x', type=bool, default=True"), True, False),
    "click stuck": (click("'--x', is_flag=True, default=True"), True, REFUSED),
    "typer": (
        "import typer\napp = typer.Typer()\n@app.command()\ndef f(x: bool = True): return x\n"
        "x = app(standalone_mode=False)",
        True,
        False,
    ),
    "absl": (
        "import sys\nfrom absl import flags\nflags.DEFINE_bool('x', True, '')\n"
        "flags.FLAGS(sys.argv)\nx = flags.FLAGS.x",
        True,
        False,
    ),
    "configurator": (f"x = True\nexec({CONFIGURATOR!r})", True, False),
    "tyro": (f"import tyro\n{DATACLASS}x = tyro.cli(A).x", True, False),
    "fire": ("import fire\ndef f(x=True): return [x]\nx, = fire.Fire(f)", True, False),
    "jsonargparse": (
        f"import jsonargparse\n{DATACLASS}x = jsonargparse.auto_cli(A).x",
        True,
        False,
    ),
    "simple_parsing": (
        f"import simple_parsing\n{DATACLASS}x = simple_parsing.parse(A).x",
        True,
        False,
    ),
    "pyrallis": (f"import pyrallis\n{DATACLASS}x = pyrallis.parse(A).x", True, False),
    "transformers": (
        f"from transformers import HfArgumentParser\n{DATACLASS}"
        "x = HfArgumentParser(A).parse_args_into_dataclasses()[0].x",
        True,
        False,
    ),
}
LIBRARIES = (
    "typer",
    "absl",
    "tyro",
    "fire",
    "jsonargparse",
    "simple_parsing",
    "pyrallis",
    "transformers",
)


def got(bench, script, base):
    """Return the `x` that a script gets in a run of a study with this `base`."""
    bench.put("train.py", f"{script}\nimport json\nprint('accuracy=0.5')\nprint(json.dumps(x))\n")
    configs(bench, base)
    for cause in bench.train_on(InProcessLauncher(StopRequest())).values():
        assert "args.x is false, but --x" in cause
        return REFUSED
    return json.loads((bench.jobs()[0].folder / "output.log").read_text().splitlines()[-1])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "transformers")) for n in SCRIPTS]
)
def test_false_turns_an_option_off_or_is_refused(bench, name):
    if name in LIBRARIES and not find_spec(name):
        pytest.skip(f"{name} is not installed.")
    script, _, expected = SCRIPTS[name]
    assert repr(got(bench, script, "args: {x: false}")) == repr(expected)


@pytest.mark.parametrize(
    ("script", "base", "expected"),
    [
        (SCRIPTS["flag"][0], "args: {x: yes}", True),
        (SCRIPTS["pair"][0], "args: {x: off}", False),
        (SCRIPTS["path"][0], "args: {x: no}", "no"),
        (SCRIPTS["click pair"][0], "args: {x: no}", False),
        (SCRIPTS["configurator"][0], "args: {x: no}\n  args_style: values", False),
        (SCRIPTS["bool"][0], "args: {x: false}\n  args_style: values", False),
        (
            argparse(parse="p.parse_args(['go'])").replace(
                "x =",
                "go = p.add_subparsers().add_parser('go')\n"
                "go.add_argument('--no-x', dest='x', action='store_false')\nx =",
            ),
            "args: {x: false}",
            False,
        ),
        (
            argparse("'-n'", "'--no-x', dest='x', action='store_false'", parse="p.parse_args([])"),
            "args: {x: false, -n: 1}",
            True,
        ),
    ],
    ids=["yes", "off", "word", "click", "configurator", "bool", "subcommand", "made-up arguments"],
)
def test_the_parser_decides_between_a_word_and_a_switch(bench, script, base, expected):
    assert got(bench, script, base) == expected


def fault(bench, script, base):
    """Return what is wrong with a run that 454cf8e stored for a study with this `base`."""
    bench.put("train.py", "import options")
    bench.put("options.py", script)
    (config,) = configs(bench, base)
    stored = ScriptConfig.model_validate(config.model_dump(exclude={"as_typed"}))
    return misread(stored, config, Source(config.script, bench.folder))


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_earlier_run_is_doubted_if_its_false_left_the_option_on(bench, name):
    script, is_on, _ = SCRIPTS[name]
    assert fault(bench, script, "args: {x: false}") == "args.x is false, and was left on" * is_on


@pytest.mark.parametrize(
    ("script", "base", "expected"),
    [
        ("import sys\nx = '--x' in sys.argv", "args: {x: false}", ""),
        (argparse("'--x', default=settings.x"), "args: {x: false}", "may have been left on"),
        ("import library", "args: {x: false}", "may have been left on"),
        (argparse("'--x', type=float"), "args: {x: 1.10}", ""),
        (argparse("'--x'"), "args: {x: 1.10}", "reached it as 1.1, and not as 1.10"),
        (argparse("'--x', action='store_true'"), "args: {x: no}", ""),
        (argparse("'--x', default='steps'"), "args: {x: no}", "and not as no"),
        ("", "env: {X: off}", "and not as off"),
    ],
)
def test_an_earlier_run_is_doubted_only_if_it_may_have_got_other_arguments(
    bench, script, base, expected
):
    found = fault(bench, script, base)
    assert found.endswith(expected) and bool(found) == bool(expected)


def test_a_run_of_today_is_trusted_until_its_text_changes(bench):
    bench.put("train.py", argparse("'--v'", "'--no-x', dest='x', action='store_false'"))
    (before,), (after,) = (configs(bench, f"args: {{x: false, v: {v}}}") for v in ("1.1", "1.10"))
    stored = ScriptConfig.model_validate(yaml.safe_load(yaml.safe_dump(before.model_dump())))
    source = Source(before.script, bench.folder)
    assert not misread(stored, before, source) and "1.10" in misread(stored, after, source)


@pytest.mark.parametrize(
    ("script", "base", "message"),
    [
        ("for a; do case $a in --x) x=1;; esac; done", "args: {x: false}", None),
        (
            "x=1\nfor a; do case $a in --no-x) x=0;; esac; done",
            "args: {x: false}",
            "args.no-x: true",
        ),
        ("for a; do case $a in --x) x=1;; esac; done", "args: {x: yes}", "a word or true"),
        ('python train.py "$@"', "args: {x: false, wide: yes}", None),
        ('python train.py "$@"', "args: {x: no}\n  args_style: hydra", "a word or false"),
    ],
)
def test_what_no_parser_can_settle_is_refused_before_training(bench, script, base, message):
    bench.put("run.sh", script)
    (config,) = configs(bench, base, "script='bash run.sh'")
    source = Source(config.script, bench.folder)
    if message is None:
        require_clear_switches(config, source)
        return
    with pytest.raises(InputError, match=message):
        require_clear_switches(config, source)


def test_a_sweep_does_not_reuse_an_earlier_run_whose_option_was_left_on(bench):
    bench.put("train.py", f"{SCRIPTS['pair'][0]}\nprint(f'accuracy={{0.5 + 0.25 * x}}')")
    configs(bench, "args: {x: false}\n  env: {MY_TOKEN: madeUp1234}")
    assert not bench.train_on(InProcessLauncher(StopRequest()))
    (spec,) = bench.jobs()
    assert bench.finals() == [0.5] and not status(spec).is_stale
    (spec.folder / "config.yaml").write_text(
        yaml.safe_dump(spec.config.revealed().model_dump(exclude={"as_typed"}))
    )
    assert "args.x is false, and was left on" in bench.sweep_here(code=2)


def test_a_switch_that_only_says_false_is_a_variant_if_the_option_is_on(bench):
    bench.put("train.py", SCRIPTS["pair"][0])
    configs(bench, "args: {}", more="switches: {plain: {args.x: false}}")
    named = {spec.variant: spec for spec in bench.jobs()}
    assert preflight(InProcessLauncher(StopRequest()), named, "here") == {}
    bench.put("train.py", SCRIPTS["flag"][0])
    with pytest.raises(InputError, match="same settings"):
        preflight(InProcessLauncher(StopRequest()), named, "here")
