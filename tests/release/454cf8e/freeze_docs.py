"""Write docs.yaml, from a checkout of release 454cf8e. Run it with that release's Python:

PYTHONPATH=tests/release python tests/release/454cf8e/freeze_docs.py <the checkout>
"""

import os
import re
import subprocess
import sys
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from blocks import blocks_of

import ablate

HERE = Path(__file__).resolve().parent
COMMANDS = ("sweep", "status", "report", "train", "inspect", "ui", "init")
PUBLIC = ("ablate", "ablate.analysis", "ablate.probes", "ablate.models.dnc")


def read(root, *patterns):
    paths = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in paths}


def names(texts):
    """Return the public packages' exports, and every dotted name in `texts`."""
    exported = {f"{each}.{name}" for each in PUBLIC for name in import_module(each).__all__}
    return sorted(exported | set(re.findall(r"(?<![\w./-])ablate(?:\.\w+)+", "\n".join(texts))))


def keys_in_tables(page, *headers):
    """Return the keys in the first column of the tables that have one of these headers."""
    tables = re.findall(r"^\| (.*?) \|.*\n\|[-|:]+\n((?:\|.*\n)+)", page, re.MULTILINE)
    rows = [row for header, body in tables if header in headers for row in body.splitlines()]
    return [key for row in rows for key in re.findall("`(.+?)`", row.split("|")[1])]


def options(command):
    """Return the options and flags that the command's help lists, but for settings of runs."""
    ask = [sys.executable, "-m", "ablate", command, "--help"]
    page = subprocess.run(ask, capture_output=True, text=True, check=True).stdout
    listed = re.findall(r"^  (--[a-z-]+|[a-z_.]+(?==))", page.split("examples:")[0], re.MULTILINE)
    return list(dict.fromkeys(listed))


def run_ids(study):
    """Return a digest of the ids of the runs that a study starts with."""
    ids = ablate.load_results(f"study={study}").runs["run_id"]
    return sha256(" ".join(sorted(ids)).encode()).hexdigest()[:12]


def as_literal(dumper, text):
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def main(root):
    pages = read(root, "README.md", "docs/*.md", "docs/tutorials/*.md", "examples/README.md")
    examples = read(root / "examples", "*/*.py", "*/*.yaml")
    configs = read(root, "conf/*/*.yaml")
    built_in = [Path(path).stem for path in configs if path.startswith("conf/study/")]
    for_users = [page for name, page in pages.items() if name != "docs/architecture.md"]
    frozen = {
        "pages": {name: blocks for name, page in pages.items() if (blocks := blocks_of(page))},
        "examples": examples,
        "names": names([*for_users, *examples.values(), *configs.values()]),
        "keys": keys_in_tables(pages["docs/reference.md"], "Key"),
        "tables of options": {
            name: keys for name, page in pages.items() if (keys := keys_in_tables(page, "Option"))
        },
        "options": {command: options(command) for command in COMMANDS},
        "groups": [path[5:-5] for path in configs if not path.startswith("conf/study/")],
        "run ids": {study: run_ids(study) for study in built_in}
        | {path: run_ids(root / "examples" / path) for path in examples if path.endswith(".yaml")},
    }
    yaml.SafeDumper.add_representer(str, as_literal)
    text = yaml.safe_dump(frozen, sort_keys=False, allow_unicode=True, width=1000)
    (HERE / "docs.yaml").write_text(f"# Written by freeze_docs.py. Never edit it.\n{text}", "utf-8")


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as empty:
        os.chdir(empty)
        main(checkout)
