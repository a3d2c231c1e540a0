"""The frozen docs of release 454cf8e, and a way to follow one of their pages in this process."""

import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.release.blocks import blocks_of
from tests.support.in_process import command

ROOT = Path(__file__).parents[2]
FROZEN = yaml.load((Path(__file__).parent / "454cf8e/docs.yaml").read_bytes(), yaml.CSafeLoader)


def write_files(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def write_examples(folder):
    write_files(FROZEN["examples"], folder)


def _versions(argument, today, frozen):
    versions = [pytest.param(today, id="today")]
    if frozen and frozen != today:
        versions.append(pytest.param(frozen, id="454cf8e"))
    return pytest.mark.parametrize(argument, versions)


def tutorial(name):
    """Give a test the `blocks` of today's tutorial, and of the frozen one if they differ."""
    today = blocks_of((ROOT / f"docs/guide/tutorials/{name}.md").read_text("utf-8"))
    return _versions("blocks", today, FROZEN["pages"].get(f"docs/tutorials/{name}.md"))


def example(name):
    """Give a test the `files` of today's example, and of the frozen one if they differ."""
    paths = [path for kind in ("py", "yaml") for path in ROOT.glob(f"examples/{name}/*.{kind}")]
    frozen = {Path(path): text for path, text in FROZEN["examples"].items()}
    return _versions(
        "files",
        {path.name: path.read_text("utf-8") for path in paths},
        {path.name: text for path, text in frozen.items() if path.parent.name == name},
    )


class Page:
    """A page's blocks and commands. Each is taken once, by a part of its text.

    Leaving the `with` statement fails if any has been neither taken nor excused.
    """

    def __init__(self, name, excused=()):
        self._left = []
        for language, text in FROZEN["pages"][name]:
            self._left += text.splitlines() if language == "sh" else [text]
        for part in excused:
            assert any(part in each for each in self._left), f"{name} has no {part}"
            self._left = [each for each in self._left if part not in each]
        self.names = {"__name__": "__main__"}  # what its Python blocks have defined

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or self._left == []

    def take(self, part):
        """Return the first block or command that has `part` in it, and has not been taken."""
        text = next(each for each in self._left if part in each)
        self._left.remove(text)
        return text

    def save(self, part, path, before="", after=""):
        Path(path).write_text(before + self.take(part) + after, "utf-8")

    def execute(self, part, old="", new=""):
        """Run a Python block, with `new` in place of `old`."""
        exec(self.take(part).replace(old, new), self.names)

    def arguments(self, part):
        """Return what a command gives to `ablate`, by way of the Makefile if it uses that."""
        program, *words = shlex.split(self.take(part), comments=True)
        if program == "make":
            ask = ["make", "--dry-run", "--no-print-directory", *words]
            recipe = subprocess.run(ask, cwd=ROOT, capture_output=True, text=True, check=True)
            program, *words = shlex.split(recipe.stdout.splitlines()[-1])
        assert Path(program).name == "ablate"
        return words

    def run(self, part, *more, code=0):
        """Run a command, with `more` arguments that make it small."""
        command(*self.arguments(part), *more, code=code)

    def compose(self, part):
        """Check a sweep that is long or needs other hardware: `status` takes the same arguments."""
        name, *arguments = self.arguments(part)
        assert name == "sweep"
        command("status", *arguments)
