"""What training does for a variant's own code: keeping it, moving its seeds, and loading it."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from ablate.code.build import Builder
from ablate.code.kept import KEPT, keep
from ablate.code.runs import Revision, builder_of
from ablate.config.run import Settings
from ablate.runs.files import write_atomically, writing
from ablate.runs.spec import RunSpec
from ablate.training.project.credentials import is_private
from ablate.training.project.view import project_of
from ablate.training.watch import seeds
from ablate.training.watch.places import is_library, is_within


def with_code_kept(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Copy the runs' code into the results, and return specs whose overlays lie there.

    A cluster's nodes see the results, and may not see the user's cache.
    """
    trees: dict[Builder, set[str]] = defaultdict(set)
    secrets = set[str]()
    for spec in (each for each in specs if each.revision):
        trees[builder_of(spec)].add(Revision.of(spec.revision).tree)
        secrets |= spec.config.secret_values()

    is_withheld = partial(is_private, secrets=secrets)
    for builder, own in trees.items():
        keep(builder.repository, own, specs[0].results_dir, is_withheld)
    copies = {}
    for path, name in {pair for spec in specs for pair in spec.overlay.items()}:
        if name and not (file := Path(name)).is_symlink():
            copy = specs[0].results_dir.resolve() / KEPT / "files" / file.parent.name / file.name
            if not copy.exists() and not is_withheld(path, content := file.read_bytes()):
                write_atomically(copy, content)
                with writing(copy):
                    copy.chmod(file.stat().st_mode)
            copies[name] = str(copy) if copy.exists() else name
    return [
        replace(
            spec,
            overlay={path: name and copies.get(name, name) for path, name in spec.overlay.items()},
        )
        for spec in specs
    ]


@contextmanager
def reseeded(config: Settings, stage: str) -> Iterator[None]:
    """Under `reseed`, move the seeds that the user's code gives in the block, in our own loop."""
    if not config.reseed:
        yield
        return
    before = seeds.move(config.seed, [stage, 0])
    try:
        yield
    finally:
        seeds.move(*before)


class OwnModules:
    """Keeps a variant's modules apart from others of the same names, in the user's own process."""

    def __init__(self, spec: RunSpec, import_code: Callable[[], None]) -> None:
        self._spec, self._import_code = spec, import_code
        self._modules: dict[str, ModuleType] = {}
        self._is_active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let imports in the block find this variant's code, and undo that afterwards."""
        with reseeded(self._spec.config, "run"):
            if self._is_active or not self._spec.origin:
                yield
                return
            finders = (m for name, m in sys.modules.items() if name.startswith("__editable__"))
            mappings = [(m.MAPPING, dict(m.MAPPING)) for m in finders if hasattr(m, "MAPPING")]
            others, path, hooks = self._take_out(), list(sys.path), list(sys.path_hooks)
            sys.modules.update(self._modules)
            self._is_active = True
            try:
                self._import_code()
                yield
            finally:
                self._is_active, self._modules = False, self._take_out()
                sys.modules.update(others)
                sys.path[:], sys.path_hooks[:] = path, hooks
                sys.path_importer_cache.clear()
                for mapping, before in mappings:
                    mapping.update(before)

    def _take_out(self) -> dict[str, ModuleType]:
        """Remove the modules of the user's project and of its copies, and return them."""
        project = project_of(self._spec)

        def is_projects(module: ModuleType) -> bool:
            about = getattr(module, "__dict__", {})
            folders = getattr(about.get("__path__"), "_path", [""])  # of a namespace package
            place = str(about.get("__file__") or next(iter(folders), ""))
            homes = (str(project.root), str(project.results_dir))
            return any(is_within(place, home) for home in homes) and not is_library(place)

        names = [n for n, m in list(sys.modules.items()) if n != "__main__" and is_projects(m)]
        return {name: sys.modules.pop(name) for name in names}
