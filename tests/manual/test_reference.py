"""The reference page and the JSON Schema, held to the models that check a study."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from omegaconf import OmegaConf

from ablate.cli import main
from ablate.cli.scaffold.draft import SCHEMA
from ablate.config.schema import read_yaml
from ablate.study.file import StudyFile
from tests.manual.generate import generated
from tests.manual.make_schema import PATH, Maker
from tests.manual.pages import PAGES, ROOT, blocks

VALIDATOR = Draft7Validator(json.loads(PATH.read_bytes()))


def parsed(text):
    """As a study is read, where 1e-3 is a number."""
    return OmegaConf.to_container(OmegaConf.create(text))


def faults(content):
    # An editor sees every key as text.
    return [each.message for each in VALIDATOR.iter_errors(json.loads(json.dumps(content)))]


@pytest.fixture(scope="module")
def maker():
    maker = Maker()
    maker.schema = maker.study()
    return maker


def test_the_page_lists_every_key_and_no_other(maker):
    assert maker.rows.keys() == maker.types.keys()


def test_the_page_names_every_choice(maker):
    for key, schema in maker.types.items():
        for choice in schema.get("anyOf", [schema])[0].get("enum", []):
            assert f"`{choice}`" in maker.rows[key].meaning, key


def test_the_page_gives_the_defaults_that_a_run_gets(maker):
    settings = parsed((ROOT / "conf/config.yaml").read_text("utf-8"))
    assert maker.rows["train.clip_norm"].default == f"Default: `{settings['train']['clip_norm']}`."
    assert maker.rows["design"].default == f"Default: `{StudyFile().design}`."
    assert "`0.001` for `adam`" in maker.rows["optimizer.lr"].default
    assert maker.rows["claims[].text"].default == "Required."


def test_what_is_generated_is_up_to_date():
    outdated = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert outdated == [], "Run `make docs`."


def test_the_schema_is_valid_and_needs_no_network(maker):
    Draft7Validator.check_schema(maker.schema)
    assert set(re.findall(r'"\$ref": "(.)', PATH.read_text("utf-8"))) == {"#"}


def study_files():
    for pattern in ("conf/study/*.yaml", "examples/*/*.yaml", "tests/release/studies/*.yaml"):
        for path in sorted(ROOT.glob(pattern)):
            yield str(path.relative_to(ROOT)), read_yaml(path)


def blocks_in_the_manual():
    """A block is a study, or part of one, or else settings."""
    for path in PAGES:
        for block in blocks(path, "yaml"):
            if block.startswith("# conf/"):
                continue
            lines = block.splitlines()
            are_alternatives = len(lines) > 1 and len({each.split(":")[0] for each in lines}) == 1
            for content in map(parsed, lines if are_alternatives else [block]):
                if content.keys() == {"metrics"}:
                    content = {"task": content}
                is_study = content.keys() & StudyFile.model_fields.keys()
                yield path.name, content if is_study else {"base": content}


@pytest.mark.parametrize("source", [study_files, blocks_in_the_manual])
def test_every_study_of_ours_is_valid(source):
    studies = list(source())
    assert len(studies) > 10
    assert [(name, found) for name, content in studies if (found := faults(content))] == []


@pytest.mark.parametrize(
    ("right", "typo"),
    [
        ("switches: {N: {model.norm: true}}", "switches>switchs"),
        ("switches: {N: {model.norm: true}}", "model>modle"),
        ("design: leave_one_out", "leave_one_out>leave-one-out"),
        ("seeds: 10", "10>ten"),
        ("seeds: {max: 20, compare: N}", "max>most"),
        ("base: {optimizer: adam}", "optimizer>optimiser"),
        ("base: {train: {steps: 5}}", "steps>step"),
        ("base: {train.batch_size: 5}", "batch_size>batchsize"),
        ("base: {train.steps: 5}", "5>-5"),
        ("base: {train.steps: '${task.lag}'}", "$>"),
        ("base: {train.precision: bf16}", "bf16>half"),
        ("base: {task.direction: max}", "max>maximize"),
        ("base: {model: {_target_: net.Net, anything: 1}}", "net.Net>Net"),
        ("base: {task: {_target_: ablate.Supervised, validation: {}}}", "validation>val"),
        ("base: {task: {_target_: ablate.Supervised, score: last}}", "last>final"),
        ("base: {edits.stem: {freeze: layer1}}", "freeze>frozen"),
        ("base: {edits: {stem: {remove: [0, 1]}}}", "remove>delete"),
        ("base: {edits.stem.freeze: layer1}", ".stem>"),
        ("base: {_width: 8, '~model.cells': null}", "_width>width"),
        ("base: {script: go, task: {metric: loss}}", "metric>metrics"),
        ("base: {script: go, task.threshold: 1}", "threshold>treshold"),
        ("base: {script: go, args_style: hydra}", "hydra>Hydra"),
        ("base: {script: go, read.file: log, inputs: data}", "file>path"),
        ("{base: {function: a.b}, switches: {N: {args.norm: true}}}", "args>model"),
        ("tasks: {long: {task: copy, train.steps: 9}}", "train.>"),
        ("factors: {width: [64, 128]}", "[64, 128]>64"),
        ("factors: {size: {small: , large: {model.cells: 64}}}", "model.>"),
        ("variants: {full: {norm: true}, big: {model.cells: 64}}", "model>modl"),
        ("tune: {optimizer.lr: {log: [1e-4, 1]}, trials: 8}", "trials>trails"),
        ("tune: {optimizer.lr: {log: [1e-4, 1]}, model: {width: [1, 2]}}", "log>logarithmic"),
        ("claims: [{text: Yes., task: 1, switch: D, expect: faster}]", "faster>quicker"),
        ("claims: [{text: Yes., task: copy, switch: D, expect: faster}]", "task: copy, >"),
        ("published: [{builtin: babi_table1}]", "builtin>protocol"),
        ("probes: {p: {_target_: a.b, display: {log_y: true}}}", "log_y>logy"),
        ("labels: {switches: {M: Masking}}", "switches>switch"),
    ],
)
def test_a_typo_is_marked(right, typo):
    assert faults(parsed(right)) == []
    assert faults(parsed(right.replace(*typo.split(">"))))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "arguments",
    [
        ["my folder"],
        ["--from", str(ROOT / "examples/script/train.py"), "my folder"],
        ["--model", "torch.nn.TransformerEncoderLayer", "d_model=4", "nhead=1", "my folder/a.yaml"],
    ],
)
def test_init_points_to_a_schema_that_moves_with_the_study(arguments, folder):
    assert main(["init", *arguments]) == 0
    [study] = Path("my folder").rename("moved").glob("*.yaml")
    pointer = re.match(r"# yaml-language-server: \$schema=(\./.*)\n", study.read_text())[1]
    assert (study.parent / pointer).read_bytes() == PATH.read_bytes()
    assert faults(read_yaml(study)) == []


def test_init_renews_its_own_schema(folder, capsys):
    Path(SCHEMA).write_text(json.dumps({"$comment": "Written by ablate init."}))
    assert main(["init", "--schema"]) == 0
    assert [path.read_bytes() for path in folder.iterdir()] == [PATH.read_bytes()]
    assert "# yaml-language-server" in capsys.readouterr().out


@pytest.mark.parametrize("content", ['{"title": "Mine"}', "[]", "mine"])
def test_init_leaves_another_file_of_that_name(content, folder, capsys):
    Path(SCHEMA).write_text(content)
    assert main(["init", "--schema", "."]) == 2
    assert main(["init", "."]) == 0
    assert capsys.readouterr().err.count("is not ablate's") == 2
    assert Path(SCHEMA).read_text() == content


@pytest.mark.parametrize("places", [["missing"], [".", "."], [""], ["--from", "train.py"]])
def test_the_schema_goes_into_one_folder_that_exists(places, folder, capsys):
    assert main(["init", "--schema", *places]) == 2
    assert "at most one folder" in capsys.readouterr().err
    assert not any(folder.iterdir())
