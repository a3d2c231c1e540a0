"""A study that is built in Python, and in a notebook."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from rich.text import Text

import ablate

BASE = {"script": "python train.py", "args": {"seed": "${seed}"}, "task": {"metric": "accuracy"}}
CELLS = [
    "import ablate, random\nBONUS = 0.25",
    "def fit(wide=False):\n    return 0.5 + BONUS * wide + random.random() / 64",
    """study = ablate.Study(
        "<b>Net",
        base={"function": fit, "task": {"metric": "accuracy"}},
        switches={"W": {"args.wide": True}},
        seeds=range(3),
    )""",
    "study.run()",
    "print(study.tables().effects.loc[0, 'difference'])",
    "BONUS = 0.5\ntry: study.run()\nexcept ablate.InputError as error: print(error)",
]


@pytest.fixture(autouse=True)
def in_its_folder(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)


def test_it_shares_its_runs_with_the_same_study_in_a_file(bench, pool):
    study = ablate.Study("Toy", base=BASE, switches={"W": {"args.wide": np.True_}}, seeds=(0, 1))
    assert study.tables().runs["outcome"].tolist() == ["missing"] * 4
    assert "0 of 4 runs finished" in repr(study.tables())
    assert bench.train_on(pool) == {}
    tables = study.tables()
    assert tables.summary["final_mean"].tolist() == [0.5 + 1 / 128, 0.75 + 1 / 128]
    assert tables.effects["difference"].tolist() == [0.25]
    assert len(study.tables("study.seeds=1").curves) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"base": BASE, "swiches": {}}, "Did you mean switches"),
        ({"base": BASE | {"args": {"model": object()}}}, "base.args.model is a object"),
        ({"base": {"function": lambda: 1}}, "%%writefile"),
        ({"name": "runs"}, "Rename it"),
    ],
)
def test_a_mistake_shows_where_the_study_is_built(keys, message):
    with pytest.raises(ablate.InputError, match=message):
        ablate.Study(**keys)


@pytest.mark.slow
def test_our_own_loop_takes_classes(bench):
    study = ablate.Study(
        base={"model": {"_target_": ablate.LSTM, "hidden_size": 4}, "task": "copy"},
        seeds=1,
    )
    tables = study.run("train.steps=4", "train.eval_every=2")
    assert tables.runs["steps"].tolist() == [4]
    assert (tables.report / "tables" / "results.tex").exists()


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("nbclient"), reason="It needs the extra `libraries`.")
def test_a_notebook_runs_its_own_function_with_a_bar_and_shows_the_table(bench):
    import nbclient
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.execute(notebook, cwd=str(bench.folder), kernel_name="python3", timeout=300)
    *_, ran, effect, edited = (cell.outputs for cell in notebook.cells)
    shown = [each.data for each in ran if "data" in each]
    texts = [Text.from_ansi(each["text/plain"]).plain for each in shown]
    assert any(re.search(r"All runs ━+ 6/6", text) for text in texts)
    assert "<td>&lt;b&gt;Net-W</td>" in shown[-1]["text/html"]
    assert float(effect[0].text) == pytest.approx(0.25)
    assert "has changed since training" in edited[-1].text


@pytest.mark.slow
def test_the_example_in_the_docs_runs_as_a_main_script(bench):
    page = (Path(__file__).parents[3] / "docs/reference/scripts.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    bench.put("forest.py", example.replace("seeds=7", "seeds=1"))
    printed = subprocess.check_output([sys.executable, "forest.py"], text=True)
    assert re.search(r"effect +difference +verdict\n0 +B ", printed)
