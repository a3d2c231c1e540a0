"""Input that is too deep or too large gets one line that states the limit."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from ablate.cli import main
from ablate.config.groups import group_options
from ablate.config.overrides import check_multirun
from ablate.config.schema import check_yaml
from ablate.errors import InputError
from tests.support.hydras import hydras, ours


def nested(levels, opening="[", closing="]", core="1"):
    return opening * levels + core + closing * levels


def aliases(levels, width):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * width)}]" for i in range(1, levels + 1)]
    return "\n".join(["a0: &a0 x", *lines])


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def refusal(*arguments):
        assert main(arguments) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert len(line) < 250
        return line

    return refusal


FILES = {
    "lists": (f"a: {nested(2000)}", "32 levels"),
    "mappings": (f"a: {nested(2000, '{a: ', '}')}", "32 levels"),
    "indented": ("\n".join(f"{' ' * level}a:" for level in range(500)), "32 levels"),
    "interpolations": (f"a: {nested(2000, '${', '}', 'a')}", "32 levels"),
    "a chain of aliases": (aliases(500, 1), "32 levels"),
    "an alias inside itself": ("a: &a [*a]", "32 levels"),
    "66,000 values by aliases": (aliases(5, 9), "10,000 values"),
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("s.yaml", "status study=s.yaml"),
        ("old/study.yaml", "report source=old"),
        ("conf/model/mine.yaml", "status model=mine -cd conf"),
        ("conf/experiment/mine.yaml", "train +experiment=mine -cd conf"),
    ],
)
def test_a_file(refusal, tmp_path, name, command, form):
    text, limit = FILES[form]
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    line = refusal(*command.split())
    assert name in line and f"limit of {limit}" in line


@pytest.mark.parametrize("command", ["status", "train"])
@pytest.mark.parametrize(
    "argument",
    [
        f"+optimizer.a={nested(2000)}",
        f"+optimizer.a={nested(2000, '{a:', '}')}",
        f"+optimizer.a={nested(2000, 'int(', ')')}",
        f"+optimizer.a='{nested(2000, '${', '}', 'a')}'",
        f"+optimizer{'.a' * 2000}=1",
    ],
    ids=lambda argument: argument[:20],
)
def test_an_argument(refusal, command, argument):
    assert "limit of 32 levels" in refusal(command, argument)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        (f"? optimizer{'.a' * 2000} : 1", "32 levels"),
        ("optimizer.a: ['${..b}'], optimizer.b: ['${..a}']", "32 levels"),
        (
            f"optimizer.a: {[1] * 200}, optimizer.b: {['${..a}'] * 60}, optimizer.c: '${{.b}}'",
            "10,000",
        ),
    ],
    ids=["a long key", "a loop", "many copies"],
)
def test_settings_that_grow_after_reading(refusal, tmp_path, settings, limit):
    (tmp_path / "s.yaml").write_text(f"tasks: [copy]\nbase: {{{settings}}}")
    assert limit in refusal("status", "study=s.yaml")


def test_the_limits_are_where_they_are_said_to_be():
    for allowed, refused in [
        (nested(32), nested(33)),
        (
            f"[&a {nested(16)}, {nested(15, core='*a')}]",
            f"[&a {nested(16)}, {nested(16, core='*a')}]",
        ),
        (f"[&a {[0] * 99}{', *a' * 100}]", f"[&a {[0] * 99}{', *a' * 101}]"),
    ]:
        check_yaml(allowed.encode())
        with pytest.raises(InputError, match="limit"):
            check_yaml(refused.encode())
    deepest = f"+optimizer.a={nested(30, '{a:', '}')}"
    assert ours(deepest) == hydras(deepest)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("only.seeds=range(1000000000)", "1,000,000,000 values, and the limit is 100,000"),
        ("study.seeds=shuffle(range(0,1e12,0.5))", "2,000,000,000,000 values"),
        (f"study.seeds=range({10**30})", "the limit is 100,000"),
        ("study.seeds=range(0,5,0)", "a range that ends"),
        ("only.seeds=range(inf)", "a range that ends"),
        ("study.seeds=glob(*)", "Give a list"),
    ],
)
def test_a_range(refusal, argument, message):
    assert message in refusal("status", argument)


@pytest.mark.parametrize(
    ("line", "size"),
    [
        ("seed=range(10000)", None),
        ("seed=range(99999) seed=1", None),
        ("seed=range(10001)", "10,001"),
        ("seed=range(5000,0,-3) a=1,2,3 b=range(0,1,0.25)", f"{len(range(5000, 0, -3)) * 12:,}"),
        ("seed=range(1000000000) a=range(0)", "1,000,000,000"),
    ],
)
def test_a_multirun_is_counted(line, size):
    overrides = OverridesParser.create().parse_overrides(line.split())
    if size is None:
        check_multirun(overrides)
    else:
        with pytest.raises(InputError, match=f"has {size} runs, and the limit is 10,000"):
            check_multirun(overrides)


def test_a_multirun_of_a_billion_is_refused_before_hydra_starts(refusal):
    assert "1,000,000,000 runs" in refusal("train", "-m", "seed=range(1000000000)")
    models = len(group_options("model"))
    assert f"{models * 5000:,} runs" in refusal("train", "-m", "model=glob(*)", "seed=range(5000)")


@pytest.mark.slow
def test_so_is_one_in_the_sweepers_own_settings(lab):
    (lab.folder / "experiment").mkdir()
    (lab.folder / "experiment" / "big.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {seed: range(1000000000)}}}"
    )
    [line] = lab.run("train", "-m", "+experiment=big", "-cd", ".", code=2).splitlines()
    assert "the limit is 10,000" in line
