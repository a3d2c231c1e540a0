"""Finding what a results folder can spare: nothing that a report, a sweep or a stage needs.

When in doubt it keeps a file, and says why. It deletes nothing itself.
"""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ablate.errors import InputError
from ablate.launch.slurm import queued
from ablate.runs.contents import checkpoints_of, is_all_ours
from ablate.runs.folder import SET_ASIDE, RunFolder
from ablate.runs.manifest import ADHOC, Manifest, read_manifests
from ablate.runs.spec import RunSpec
from ablate.runs.sweeps import has_sweep
from ablate.study.chains import every_stage, planned_stages
from ablate.study.request import Request, read_request
from ablate.study.swept import as_swept
from ablate.training.project.snapshot import COPIES
from ablate.training.status import status

Kind = Literal["checkpoints", "runs", "set-aside", "code"]
_RUN_IN_A_PATH = re.compile(r"(?:runs|set-aside)/([\w.-]+)")
_OWN_COPY = re.compile(r"(files/[0-9a-f]{64}|trees/[0-9a-f]{12}|[0-9a-f]{12}\.json)")


class Spare(NamedTuple):
    """A file or a folder that can go."""

    kind: Kind
    path: Path
    run_id: str = ""  # of the run that it belongs to, whose lock guards it


class Survey:
    """What the studies of a results folder need, by their plans today and by their manifests."""

    def __init__(self, request: Request) -> None:
        self._results = results = request.options.results
        self.remarks: list[str] = []  # on what is kept out of doubt
        self._specs: dict[str, list[RunSpec]] = defaultdict(list)  # by id: one for each study
        self._listed: set[str] = set()  # the runs of some study
        self._whole: set[str] = set()  # those that must keep their checkpoints
        self._is_busy = has_sweep(results) or bool(queued(results))

        manifests = read_manifests(results)
        self._is_damaged = len(manifests) < len(list(results.glob("studies/*/*.json")))
        sweeps: dict[object, list[Manifest]] = defaultdict(list)
        for each in manifests:
            sweeps[each.study, each.command, repr(each.origin)].append(each)
        bare = read_request([], ())._replace(
            options=type(request.options)(results_dir=str(results))
        )
        for alike in sweeps.values():
            self._take_in(alike, bare)
        self._listed |= _in_reports(results)
        self._follow_references()
        if self._is_damaged:
            self.remarks.append("A manifest is damaged, so it is unknown what its study needs.")
        elif self._is_busy:
            self.remarks.append("A sweep is under way, so only finished runs' checkpoints can go.")

    def spare(self) -> Iterator[Spare]:
        """Yield all that can be deleted."""
        if self._is_damaged:
            return
        for run_id, specs in self._specs.items():
            if run_id not in self._whole and all(map(_is_spent, specs)):
                paths = checkpoints_of(specs[0].folder)
                yield from (Spare("checkpoints", path, run_id) for path in paths)
        if not self._is_busy:
            yield from self._runs()
            yield from self._code()

    def _take_in(self, manifests: list[Manifest], request: Request) -> None:
        """Note the runs of the sweeps that one command has made, oldest first."""
        latest = {member.run_id for member in manifests[-1].members}
        try:
            with as_swept(manifests[-1], request) as study:
                every = study.plan().every
        except InputError as error:
            self.remarks.append(f"All its runs are kept, since {error}")
            latest, every = {member.run_id for m in manifests for member in m.members}, []
        if manifests[-1].study == ADHOC:  # Each `ablate train` has a manifest of its own.
            latest = {member.run_id for m in manifests for member in m.members}
        specs = [*every_stage(every), *planned_stages(every)]
        for spec in specs:
            self._specs[spec.run_id].append(spec)
        self._listed |= latest | self._specs.keys()
        # The study has changed since its last sweep, which may still be at work on these.
        self._whole |= latest - {spec.run_id for spec in specs}

    def _follow_references(self) -> None:
        """Keep whole each run that another goes on from, has read, or names in its settings."""
        waiting = list(self._listed)
        while waiting:
            specs = self._specs.get(run_id := waiting.pop(), [])
            texts = [repr(spec.config.model_dump()) for spec in specs]
            folders = {RunFolder(self._results, run_id), *(spec.folder for spec in specs)}
            for name in ("result.json", "measurements.json", "config.yaml"):
                for folder in folders:
                    with suppress(OSError):
                        texts.append((folder / name).read_text("utf-8", "replace"))
            text = "\n".join(texts)
            named = {*_RUN_IN_A_PATH.findall(text), *re.findall(r'"before_id": ?"([\w-]+)', text)}
            self._whole |= (named := named - {run_id})
            waiting += named - self._listed
            self._listed |= named

    def _runs(self) -> Iterator[Spare]:
        in_use = {spec.aside for specs in self._specs.values() for spec in specs} | self._listed
        for path in sorted(self._results.glob("runs/*")):
            if path.name not in self._listed and self._is_ours(path):
                yield Spare("runs", path, path.name)
        for path in sorted(self._results.glob(f"{SET_ASIDE}/*")):
            run_id = path.name.rpartition("-")[0]
            # Until a stage has been trained anew, the old one shows that later stages are stale.
            is_telling = run_id in self._whole and not (self._results / "runs" / run_id).exists()
            if path.name not in in_use and not is_telling and self._is_ours(path):
                yield Spare("set-aside", path, run_id)

    def _is_ours(self, path: Path) -> bool:
        if not (is_ours := is_all_ours(path)) and (path / "result.json").exists():
            self.remarks.append(f"{path} is kept, since it has files that its run did not write.")
        return is_ours

    def _code(self) -> Iterator[Spare]:
        """Yield the copies that sweeps have run. A sweep makes those that it needs anew."""
        store = self._results / COPIES
        folders = {spec.code_dir for specs in self._specs.values() for spec in specs}
        in_use = {parent for folder in folders for parent in (folder, *folder.parents)}
        for path in sorted([*store.glob("*.json"), *store.glob("*/*")]):
            if _OWN_COPY.fullmatch(os.path.relpath(path, store)) and path not in in_use:
                yield Spare("code", path)


def _is_spent(spec: RunSpec) -> bool:
    """Whether a study has all that it wants from a run's weights."""
    return spec.is_scored and (run := status(spec)).is_done and not run.is_outdated


def _in_reports(results_dir: Path) -> set[str]:
    """Return the ids of the runs that the reports in the results folder show."""
    ids: set[str] = set()
    for path in results_dir.glob("*/runs.csv"):
        with (
            suppress(OSError, csv.Error),
            path.open(encoding="utf-8-sig", errors="replace") as file,
        ):
            ids.update(row.get("run_id") or "" for row in csv.DictReader(file))
    return ids - {""}
