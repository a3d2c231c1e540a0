"""Functions are defined in a real IPython shell, and their modules are run in a fresh process."""

import atexit
import builtins
import json
import subprocess
import sys
from textwrap import dedent

import pytest

from ablate.errors import InputError
from ablate.study.notebook import portable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    interactive = pytest.importorskip("IPython.core.interactiveshell")
    from traitlets.config import Config

    main, names = sys.modules["__main__"], set(vars(builtins))
    shell = interactive.InteractiveShell(
        config=Config(HistoryManager={"enabled": False}),
        ipython_dir=str(tmp_path_factory.mktemp("ipython")),
    )
    yield shell
    atexit.unregister(shell.atexit_operations)
    shell.cleanup()
    sys.modules["__main__"] = main
    for name in set(vars(builtins)) - names:
        delattr(builtins, name)


@pytest.fixture
def notebook(shell):
    """Run cells in an empty notebook, and return its function `train`."""

    def run(*cells):
        shell.reset()
        shell.compile.reset_compiler_flags()
        for cell in cells:
            result = shell.run_cell(dedent(cell), store_history=True)
            assert result.success or "# fails" in cell
        return shell.user_ns["train"]

    return run


def answer_of(name, files, folder):
    for file, source in files.items():
        (folder / file).write_text(source, encoding="utf-8")
    call = f"import {name.rpartition('.')[0]}; print(repr({name}()))"
    done = subprocess.run([sys.executable, "-c", call], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


WORKS = {
    "imports": [
        "import math as m, xml.dom.minidom, os.path\nfrom statistics import mean as average",
        "from string import *\nfrom typing import Optional\nimport email as mail, email.utils",
        """
        def train(x: Optional[int] = 4):
            tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
            with open(os.devnull) as nothing:
                text = nothing.read() + mail.utils.quote('"') + capwords("a b")
            return m.sqrt(x), average([1, 2]), tag, os.path.basename("a/b"), digits, text
        """,
    ],
    "values": [
        """
        import argparse, math, pathlib
        RATE, NAMES, ONE = 1e-3, {"b", "a"}, (1,)
        TABLE = {"é": [None, -0.0, float("inf"), b"x", range(3)], 2: math.sqrt}
        DATA = pathlib.Path("data") / "it's"
        args = argparse.Namespace(width=3)
        Pair = tuple[int, float | None]
        """,
        "def train() -> Pair: return RATE, sorted(NAMES), ONE, TABLE, str(DATA), args.width",
        "RATE = 0.5\nTABLE['new'] = 1\nargs.width = 4",
    ],
    "redefinitions": [
        "def helper(): return 1\nclass Config: width = 1",
        "def train(): return helper(), Config.width, Net().size()",
        "def helper(): return 2\ndef helper(): return 3\nclass Config: width = 2",
        "class Net:\n    def size(self): return 5",
        "1 / 0  # fails\nclass Net:\n    def size(self): return 6",
    ],
    "classes": [
        "import abc, enum, functools, typing\nfrom dataclasses import dataclass, field\nwidth = 7",
        """
        class Kind(enum.Enum):
            WIDE = 1
        class Point(typing.NamedTuple):
            x: int = 2
        @dataclass(frozen=True)
        class Config:
            kind: Kind = Kind.WIDE
            sizes: list = field(default_factory=lambda: [1, 2])
        class Base(abc.ABC):
            width = width
            @abc.abstractmethod
            def size(self): return self.width
        """,
        """
        class Net(Base):
            def size(self): return super().size() + self.extra + self.cached
            @property
            def extra(self): return Point().x
            @functools.cached_property
            def cached(self): return 10
            @classmethod
            def make(cls): return cls()
        config, MODELS = Config(sizes=[3]), {"net": Net}
        """,
        "def train(): return MODELS['net'].make().size(), config.sizes, config.kind.name",
        "train()",
    ],
    "decorators": [
        """
        import functools
        FACTOR, START = 2, 5
        def scaled(function):
            def wrapper(*args): return FACTOR * function(*args)
            return wrapper
        @functools.lru_cache(maxsize=None)
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
        """,
        "@scaled\ndef train(n=START, *, test=odd): return n + test(n)",
    ],
    "a definition under an if, beside a magic": [
        '''
        %xmode Plain
        import math
        if True:
            def train():
                return math.floor(2.5), """a
                b"""
        ''',
    ],
    "lazy annotations": [
        "from __future__ import annotations\nimport dataclasses\nfrom typing import ClassVar",
        "@dataclasses.dataclass\nclass Config:\n    count: ClassVar[int] = 1\n    size: int = 2",
        "def train(x: Undefined = 1): return dataclasses.asdict(Config())",
    ],
    "a setting that the function repeats": [
        "import json, operator\njson.encoder.INFINITY = float('inf')\noperator.add(1, 2)",
        "def train():\n    json.encoder.INFINITY = float('inf')\n    return operator.neg(1)",
    ],
}


@pytest.mark.parametrize("cells", WORKS.values(), ids=WORKS)
def test_the_module_answers_as_the_notebook_does(cells, notebook, tmp_path):
    train = notebook(*cells)
    assert answer_of(*portable(train), tmp_path) == repr(train())


REFUSED = {
    "rows, which is an object of type array.*inside the function": [
        "import array\nrows = array.array('d', [1])\ndef train(): return rows[0]"
    ],
    "parts, which holds an object of type object": ["parts = [object()]\ndef train(): parts"],
    "rows, which holds over 10,000": ["rows = [0] * 20_000\ndef train(): return rows"],
    "contains itself": ["rows = []\nrows.append(rows)\ndef train(): return rows"],
    "act, which is a lambda": ["act = lambda x: x\ndef train(): return act(1)"],
    "train, which is a partial": ["import functools\ntrain = functools.partial(max, 1, 2)"],
    "a closure, made inside make": [
        "def make(n):\n    def train(): return n\n    return train\ntrain = make(1)"
    ],
    "has no source": ["exec('def train(): return 1')"],
    "old, which is a version of f": ["def f(): 1\nold = f", "def f(): 2\ndef train(): old()"],
    r"Net\.scale": ["class Net: scale = 1\ndef train(): return Net.scale", "Net.scale = 2"],
    r"Net\.added": ["class Net: pass\ndef train(): return Net()", "setattr(Net, 'added', 2)"],
    r"Net\.sizes": ["class Net: sizes = []\ndef train(): Net.sizes.append(1)", "train()"],
    r"Net\.(size|other),": [
        "class Net:\n    def size(self): return 1\n    def other(self): pass\nold = Net.size",
        "class Net:\n    def size(self): return 2\n    def other(self): return 3",
        "Net.size = old\ndef train(): return Net()",
    ],
    r"helper\.rate": ["def helper(): pass\ndef train(): return helper.rate", "helper.rate = 2"],
    "train, which is not as": ["RATE = 1\ndef train(rate=RATE): return rate", "RATE = 2"],
    "Net, which is not as": [
        "class Base: pass\nclass Net(Base): pass\ndef train(): return isinstance(Net(), Base)",
        "class Base: pass",
    ],
    "b, which is not as": ["a = b = []\ndef train():\n    a.append(1)\n    return b"],
    "config, which is not as": [
        "import dataclasses\n@dataclasses.dataclass\nclass Config: size: int = 1",
        "config = Config()\nconfig.extra = 2\ndef train(): return config.extra",
    ],
    "miss the line `this_json.encoder.INFINITY = ": [
        "import json as this_json\nthis_json.encoder.INFINITY = float('inf')",
        "from json import dumps\ndef train(): return dumps(1)",
    ],
    "miss the line `mimetypes.suffix_map.update": [
        "import mimetypes\nmimetypes.suffix_map.update({})\ndef train(): mimetypes.guess_type('a')"
    ],
    "relies on globals": ["RATE = 1\ndef train(): return globals().get('RATE')"],
    "a magic or a shell line": ["def train():\n    %time 1"],
    "fail outside the notebook.*RATE": ["RATE = 1\ndef train(rate=RATE): pass\ndel RATE"],
}


@pytest.mark.parametrize(("cause", "cells"), REFUSED.items(), ids=range(len(REFUSED)))
def test_what_would_behave_differently_is_refused_with_the_way_out(cause, cells, notebook):
    with pytest.raises(InputError, match=f"{cause}.*%%writefile train.py"):
        portable(notebook(*cells))


def test_a_function_with_no_name_in_the_notebook_is_refused():
    with pytest.raises(InputError, match="cannot import a lambda"):
        portable(lambda: 1)


def test_a_function_from_a_file_is_only_named():
    assert portable(json.dumps) == ("json.dumps", {})


def test_the_text_depends_only_on_what_the_function_uses(notebook):
    cells = ["import math", "A = {'x', 'y', 'z'}", "def f(): math.e", "def train(): return f(), A"]
    first = portable(notebook(*cells))
    others = ["import json\nunused = object()", "def f(): 0", "A = 1", "# A remark\n" + cells[3]]
    assert portable(notebook(*others, *reversed(cells[:3]))) == first
    assert portable(notebook(*cells, "A.add('w')")) != first


def test_a_function_of_the_main_script_leaves_the_rest_of_the_script_behind(tmp_path):
    script = f"""
        import json, math
        from {portable.__module__} import portable
        class Net:
            def size(self): return math.floor(SIZE)
        def train(): return Net().size()
        SIZE = 3.5
        print(json.dumps(portable(train)))
    """
    (tmp_path / "main.py").write_text(dedent(script))
    name, files = json.loads(subprocess.check_output([sys.executable, tmp_path / "main.py"]))
    assert "portable" not in files["ablate_notebook.py"]
    assert answer_of(name, files, tmp_path) == "3"


def test_a_torch_module_from_another_cell_of_a_real_kernel(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    cells = [
        "import json, torch\nimport torch.nn.functional as F\nfrom torch import nn",
        "device, DTYPE, ACTS = torch.device('cpu'), torch.float64, {'a': nn.Tanh, 'b': F.gelu}",
        """
        class Net(nn.Module):
            def __init__(self, act=nn.ReLU):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(3, 4), act(), ACTS["a"]())
            def forward(self, x: torch.Tensor):
                return ACTS["b"](self.layers(x))
        """,
        """
        @torch.no_grad()
        def train():
            torch.manual_seed(0)
            return F.softplus(Net().to(device, DTYPE)(torch.ones(3, dtype=DTYPE))).tolist()
        """,
        f"from {portable.__module__} import portable\n"
        "print(json.dumps([train(), portable(train)]))",
    ]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(dedent(c)) for c in cells])
    nbclient.NotebookClient(book, timeout=300).execute()
    expected, (name, files) = json.loads(book.cells[-1].outputs[-1].text)
    assert answer_of(name, files, tmp_path) == repr(expected)
