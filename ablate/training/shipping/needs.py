"""What a run will need of a machine, as far as that can be told before it runs.

An earlier run's record of inputs says it best. Without one, its settings and its code name it.
"""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ablate.config.run import GROUPS
from ablate.runs.folder import Result
from ablate.runs.inputs import CHANGED, NOT_FOUND, Input, is_code
from ablate.runs.libraries import package_of
from ablate.runs.spec import RunSpec
from ablate.training.project.kinds import is_shared_disk
from ablate.training.project.named import Named, is_text, strings_in
from ablate.training.project.record import Recording
from ablate.training.project.uses import Uses
from ablate.training.project.view import Project, find_module, project_of
from ablate.training.scripts.settings import ScriptConfig, command, variables
from ablate.training.scripts.workspace import ScriptRun
from ablate.training.stages import own_inputs

_OF_OUR_LOOP = ("torch", "numpy", "numba")
# What a folder of this name holds is taken for earlier output, until a run is seen to read it.
_OUTPUT = re.compile(
    r"(.*[-_])?(checkpoints?|ckpts?|out(put)?s?|logs?|runs|results?|saved?|wandb|cache|te?mp)",
    re.IGNORECASE,
)


class Needs(NamedTuple):
    """The data and the libraries that a run will use."""

    data: list[Input]  # without marks, unless they are a record's
    code: set[str]  # the names of the project's files that it may run
    modules: set[str]  # the top-level ones that its code imports from elsewhere
    libraries: set[str]  # the packages that an earlier run was seen to import


def project_for(spec: RunSpec) -> Project:
    """Return the project from which the names of a run's inputs start."""
    return ScriptRun(spec).project if isinstance(spec.config, ScriptConfig) else project_of(spec)


def needs_of(spec: RunSpec, earlier: Result | None) -> Needs:
    """Return what a run needs. `earlier` is the result of a finished run like it, if any."""
    project, config = project_for(spec), spec.config
    if isinstance(config, ScriptConfig):
        start, env = str(project.folder), variables(config, ".")
        words = command(config, ".", is_resuming=False) if config.script else []
        words += strings_in([config.args, env])
        modules = [config.function] if config.function else []
        modules += [after for word, after in pairwise(words) if word == "-m"]
    else:
        start, env = os.getcwd(), {}
        words = [*strings_in([getattr(config, group) for group in GROUPS])]
        modules = [*config.targets(*GROUPS), *(each.target for each in spec.probes.values())]
        modules += _OF_OUR_LOOP
    # Paths into the project lead into its copy, if the settings or a variable give them.
    inside = f"{project.root}/", f"{os.path.relpath(project.root, start)}/"
    words = [word.replace(*inside) for word in words]
    env = {name: value.replace(*inside) for name, value in {**project.environment, **env}.items()}

    code, named = _Code(project), set[Named]()
    for module in modules:
        code.follow(module, str(project.folder))
    while True:  # A program may name another, or settings that name more.
        named = Recording(project, Uses(dict.fromkeys(code.files, 0)), 0, start).named(words, env)
        texts = {each.name for each in named if not each.pattern and is_text(each.name, project)}
        if not (new := {name for name in texts - code.files if _is_file(name, project)}):
            break
        for name in new:
            code.read(name)
    if earlier:
        stored = own_inputs(spec, earlier.inputs)
        data = [each for each in stored if each.kind in ("file", "folder", "data")]
        data = [each for each in data if each.mark not in (CHANGED, NOT_FOUND) and not each.version]
        return Needs(data, code.files, code.imported, set(earlier.libraries))
    return Needs([*_as_inputs(named, project)], code.files, code.imported, set())


class _Code:
    """The project's files that some imports lead to, and the modules that it does not have."""

    def __init__(self, project: Project) -> None:
        self.files: set[str] = set()
        self.imported: set[str] = set()
        self._project = project

    def follow(self, module: str, *folders: str) -> None:
        """Read the files that importing `module` from one of `folders` would run."""
        project, parts = self._project, module.split(".")
        folders = (*folders, f"{project.folder}/src", f"{project.root}/src")
        stems = ["/".join([top, *parts[:n]]) for top in folders for n in range(1, len(parts) + 1)]
        names = (project.name_of(stem + end) for stem in stems for end in (".py", "/__init__.py"))
        if not (found := [name for name in names if project.has(name)]):
            self.imported |= {parts[0]} - {"ablate", *sys.stdlib_module_names}
        for name in found:
            self.read(name)

    def read(self, name: str) -> None:
        if name in self.files:
            return
        self.files.add(name)
        folder = os.path.dirname(self._project.path_of(name))
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(self._project.read(name) * name.endswith(".py"))):
                for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                    start, level = getattr(node, "module", None), getattr(node, "level", 0)
                    module = f"{start}.{alias.name}" if start else alias.name
                    package = os.path.normpath(folder + "/.." * (level - 1))
                    self.follow(module, package, str(self._project.folder))


def _is_file(name: str, project: Project) -> bool:
    return not os.path.isdir(project.path_of(name))


def _as_inputs(named: Iterable[Named], project: Project) -> Iterator[Input]:
    """Yield the named paths that hold data."""
    for name, pattern in sorted(named):
        path = project.path_of(name)
        if project.is_output(path) or path.startswith(f"{project.results_dir}/"):
            continue
        if not pattern and _is_file(name, project):
            yield Input(kind="file", name=name)
        elif not (_OUTPUT.fullmatch(os.path.basename(path)) or is_shared_disk(path)):
            listing = project.listing(name, pattern or "**")
            if any(stamp and not is_code(inner) for inner, stamp in listing.items()):
                yield Input(kind="data", name=name, pattern=pattern or "**")


def packages_of(modules: Iterable[str]) -> dict[str, str]:
    """Return the version of each package that one of these top-level modules comes from here."""
    files = filter(None, (find_module(name, Path(os.devnull)) for name in modules))
    packages = filter(None, (package_of(Path(file)) for file in files))
    return {_plain(package.name): package.version for package in packages}


def with_requirements(names: Iterable[str]) -> dict[str, str]:
    """Return the versions that this machine has of some packages, and of all that they require."""
    versions, pending = dict[str, str](), set(map(_plain, names))
    while pending:
        with suppress(PackageNotFoundError):
            found = distribution(name := pending.pop())
            versions[name] = found.version
            needed = (each for each in found.requires or () if "extra" not in each)
            pending |= {_plain(re.split(r"[^\w.-]", each)[0]) for each in needed} - versions.keys()
    return versions


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
