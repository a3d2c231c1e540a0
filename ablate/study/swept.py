"""Finding a study, and runs of it, from what its sweeps have left in the results folder.

A manifest says how its sweep was called. Planning that again gives the study's runs as they stand
today, so that a command needs neither `study=` nor the sweep's overrides.
"""

import json
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from ablate.config.overrides import CONFIG_DIR
from ablate.console import listing
from ablate.errors import InputError, naming
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import ADHOC, Heading, read_headings
from ablate.runs.spec import RunSpec
from ablate.study.adhoc import adhoc_of
from ablate.study.chains import every_stage
from ablate.study.file import TRIALS_SUFFIX, LoadedStudy, checked_file
from ablate.study.grid import Grid
from ablate.study.request import Request, read_request
from ablate.study.rounds import Rounds
from ablate.training.status import Status, status

_FLAGS = (*CONFIG_DIR, "--now")  # Each may be followed by its value.
_ONLY = ("variants", "tasks", "seeds")


class Swept(NamedTuple):
    """A study as it stands, with the runs that a command has chosen by `only.*` and `run=`."""

    grid: Grid
    trials: list[RunSpec]
    runs: list[RunSpec]
    later: list[RunSpec]  # those that `seeds: auto` may yet add
    rounds: Rounds | None  # None for the runs of `ablate train`
    names_seeds: bool = False  # If so, its trials are only what the chosen runs depend on.

    @property
    def every(self) -> list[RunSpec]:
        """The chosen runs of all rounds."""
        return [*self.trials * (not self.names_seeds), *self.runs, *self.later]

    def the_run(self) -> RunSpec:
        """Return the one run that was chosen, or raise if there are more."""
        if len(specs := self.runs or self.trials or self.later) != 1:
            names = listing(f"{spec.run_id}  {spec.label}" for spec in specs)
            raise InputError(f"That leaves {len(specs):,} runs. Name one by its id:\n{names}")
        return specs[0]


class Recalled(NamedTuple):
    """A command's request, filled in with how its study was swept."""

    request: Request
    built: LoadedStudy | None = None  # if the study was built in Python
    unknown: Collection[str] = ()  # the inputs that only its notebook has

    def status(self, spec: RunSpec, queued: Collection[str] = ()) -> Status:
        """Return where a run stands, as far as that can be known here."""
        run = status(spec, queued=queued)
        if self.unknown and run.changed:
            changed = [each for each in run.changed if each.label not in self.unknown]
            run = run._replace(changed=changed, is_stale=run.is_stale and bool(changed))
        return run

    def plan(self) -> Swept:
        """Return the study's runs. With `run=`, they are the named runs, which may be stages."""
        options = self.request.options
        if options.study == ADHOC:
            grid = adhoc_of(self.request)
            found = Swept(grid, [], grid.select(options.only), [], None)
        else:
            rounds = Rounds(self.request, self.built)
            found = Swept(rounds.replay(), rounds.trials, rounds.runs, rounds.later, rounds)
        if not options.run:
            return found._replace(names_seeds=options.only.seeds is not None)
        stages = {spec.run_id: spec for spec in every_stage(found.every)}
        named = [stages[the_id(name, stages, found.grid.plan.study)] for name in options.run]
        return found._replace(trials=[], runs=named, later=[])

    def whole(self) -> "Recalled":
        """Return the same study with no run left out."""
        options = self.request.options
        fields = {"only": type(options.only)(), "run": []}
        return self._replace(
            request=self.request._replace(options=options.model_copy(update=fields))
        )


def read_choice(arguments: Iterable[str], accepted: Collection[str]) -> Request:
    """Read a command line in which a word without `=` names a run."""
    words = list(arguments)
    is_run = [
        "=" not in word and not word.startswith(("-", "~")) and before not in _FLAGS
        for before, word in zip(["", *words], words, strict=False)
    ]
    request = read_request((w for w, run in zip(words, is_run, strict=True) if not run), accepted)
    if not (names := [word for word, run in zip(words, is_run, strict=True) if run]):
        return request
    options = request.options.model_copy(update={"run": [*request.options.run, *names]})
    return request._replace(options=options)


def chooses_runs(request: Request) -> bool:
    """Return whether a command names a study or some runs, and not just a results folder."""
    options = request.options
    is_narrowed = any(getattr(options.only, name) is not None for name in _ONLY)
    return "study" in options.model_fields_set or bool(options.run) or is_narrowed


def the_id(name: str, ids: Collection[str], place: object) -> str:
    """Return the one of the `ids` in some `place` that is `name`, or starts with it."""
    found = [name] if name in ids else sorted(each for each in ids if each.startswith(name))
    if len(found) > 1:
        raise InputError(f"{len(found):,} ids start with {name}. Name one:\n{listing(found)}")
    if not found:
        raise InputError(f"{place} has no run {name}. `ablate status format=json` lists the ids.")
    return found[0]


def stored_run(request: Request) -> RunFolder | None:
    """Return the folder of the one run that `run=` names, if there is such a folder."""
    options = request.options
    if len(options.run) != 1 or not (folder := options.results / "runs").is_dir():
        return None
    ids = [path.name for path in folder.iterdir() if path.name.startswith(options.run[0])]
    return RunFolder(options.results, the_id(options.run[0], ids, folder)) if ids else None


def last_sweeps(results_dir: Path) -> dict[str, Heading]:
    """Return the last sweep of each study. The runs of `ablate train` count if there is none."""
    latest = {study_of(each): each for each in read_headings(results_dir)}
    return {name: each for name, each in latest.items() if name != ADHOC} or latest


def study_of(heading: Heading) -> str:
    return heading.study.removesuffix(TRIALS_SUFFIX)


@contextmanager
def recalled(request: Request) -> Iterator[Recalled]:
    """Yield the study that a command means: the named one, that of its run, or the only one."""
    options = request.options
    if "study" in options.model_fields_set:
        is_given = options.study == ADHOC or _is_file(options.study, request)
        sweep = None if is_given else last_sweeps(options.results).get(options.study)
    elif options.run and (sweeps := read_headings(options.results, options.run[0])):
        sweep = sweeps[-1]
    elif options.run:
        raise InputError(f"No study in {options.results} has a run {options.run[0]}.")
    else:
        sweep = _only_sweep(options.results)
    if sweep is None:
        yield Recalled(request)
    else:
        with as_swept(sweep, request) as found:
            yield found


@contextmanager
def as_swept(sweep: Heading, request: Request) -> Iterator[Recalled]:
    """Yield `request` with the arguments of `sweep` before its own, in that sweep's folder."""
    name, results, origin = study_of(sweep), request.options.results, sweep.origin
    stored = [f"study={ADHOC}"] if name == ADHOC else shlex.split(sweep.command)[2:]
    if not stored and not origin.keys:
        raise InputError(
            f"An earlier ablate swept {name} from Python, and did not store how. Call its `run` "
            "once more, which trains nothing twice."
        )
    stored = stored or origin.overrides
    reference = next((each[6:] for each in stored if each.startswith("study=")), None)
    folder = results / origin.folder if origin.folder else Path.cwd()
    is_there = folder.is_dir() and (not reference or _is_file(reference, request, folder))
    with chdir(folder if is_there else Path.cwd()):
        # A run's settings may read `${results_dir}`, as it was typed.
        typed = [origin.results_dir, request.options.results_dir, str(results)]
        typed = [each for each in typed if Path(each).expanduser().resolve() == results]
        own = _without(request.arguments, "study", "results_dir", "out")
        words = [*_without(stored, "study"), *own, *request.flags()]
        words += [f"results_dir={typed[0]}", *[f"study={reference}"] * bool(reference)]
        with naming(f"{name} was swept as `{sweep.command or 'ablate.Study'}`"):
            again = read_request(words, [*type(request.options).model_fields])
            if reference and name != ADHOC and not _is_file(reference, again):
                raise InputError("that file is not here. Name it with study=, and its overrides.")
            built = None if reference else _built(name, sweep, again)
        kept = request.options.model_dump(include={"run", "out"}, exclude_defaults=True)
        yield Recalled(
            again._replace(options=again.options.model_copy(update=kept)), built, origin.functions
        )


def _built(name: str, sweep: Heading, request: Request) -> LoadedStudy:
    """Return a study that was built in Python. Its notebook's functions are not stored."""
    file = checked_file(json.loads(sweep.origin.keys), request.study_overrides)
    return LoadedStudy(name, file, None, Path.cwd())


def _only_sweep(results_dir: Path) -> Heading:
    sweeps = last_sweeps(results_dir)
    if not sweeps:
        raise InputError(
            f"{results_dir} holds no study. Name one with study=, or set results_dir=."
        )
    if len(sweeps) > 1:
        names = listing(f"study={name}" for name in sorted(sweeps))
        raise InputError(f"{results_dir} holds {len(sweeps):,} studies. Name one:\n{names}")
    return next(iter(sweeps.values()))


def _is_file(reference: str, request: Request, folder: Path = Path()) -> bool:
    """Whether `study=reference` names a file, or one of the config groups' studies."""
    is_grouped = reference in (ADHOC, *request.context.groups.names("study"))
    return is_grouped or (folder / Path(reference).expanduser()).is_file()


def _without(arguments: Sequence[str], *keys: str) -> list[str]:
    return [each for each in arguments if each.lstrip("+").partition("=")[0] not in keys]
