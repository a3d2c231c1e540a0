"""`ablate inspect`: write an HTML page that shows what a trained model does."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ablate.config.run import flatten
from ablate.console import listing, say, warn
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import ADHOC, latest_members, read_manifests
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.owned import require_free_page
from ablate.runs.spec import RunSpec
from ablate.study.request import Request, read_request
from ablate.study.rounds import Rounds
from ablate.training.runners import parse_settings, stored_spec
from ablate.training.weights import (
    component_names,
    explain_lack_of_weights,
    has_weights,
    open_run,
    with_data_at,
)

_OPTIONS = ("study", "results_dir", "run", "example", "out")
_SELECTORS = ("model", "task", "seed")


class _Candidate(NamedTuple):
    spec: RunSpec
    names: dict[str, str]  # what its study calls its `model` and its `task`

    def is_called(self, key: str, value: Any) -> bool:
        return key in self.names and _plain(self.names[key]) == _plain(value)


def inspect_runs(*overrides: str) -> Path:
    """Write a page that shows one run at work, or two side by side, as `ablate inspect` does.

    Args:
        *overrides: The command's arguments: `run=<id>`, or `model=`, `task=` and `seed=`.

    Returns:
        The page's path.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> _ = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> ablate.inspect_runs("model=rnn").name
        Page: ...
        'inspect.html'
    """
    request = read_request(overrides, _OPTIONS)
    options = request.options
    out = Path(options.out).expanduser().resolve() if options.out else None
    if out and out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as out=page.html.")
    if out:
        require_free_page(out)
    is_of_study = "study" in options.model_fields_set and options.study != ADHOC
    specs = _find(request, is_of_study)

    from ablate.report.inspection import write_page

    subjects = {}
    for spec in specs:
        is_ambiguous = sum(each.label == spec.label for each in specs) > 1
        subjects[spec.run_id if is_ambiguous else spec.label] = open_run(
            spec, may_import=is_of_study
        )
    first, last = specs[0].folder, specs[-1].folder
    own_page = first / "inspect.html"
    page = out or (own_page if len(subjects) == 1 else first / f"beside-{last.run_id}.html")
    runs = first.path.parent.resolve()
    is_a_runs_own = page.name == own_page.name and page.parent.parent.resolve() == runs
    if is_a_runs_own and (len(subjects) > 1 or page.parent.name != first.run_id):
        raise InputError(f"{page} is one run's own page. Name another file, such as out=page.html.")
    write_page(subjects, page, example=options.example)
    if is_a_runs_own:
        _attach(specs, options.results)
    say(f"Page: {page}")
    return page


main = inspect_runs


def _find(request: Request, is_of_study: bool) -> list[RunSpec]:
    """Return the one or two runs that `run=`, or `model=`, `task=` and `seed=`, select."""
    settings = dict(request.run_overrides)
    choices = {key: settings.pop(key) for key in _SELECTORS if key in settings}
    if request.options.run:
        choices["run"] = request.options.run
    if not choices:
        raise InputError("Name a run: run=<id>, or model=... task=... seed=...")
    lists = [value if isinstance(value, list) else [value] for value in choices.values()]
    queries = [dict(zip(choices, values, strict=True)) for values in product(*lists)]
    if len(queries) not in (1, 2):
        raise InputError(f"A page shows one run or two, and this names {len(queries)}.")

    results_dir = request.options.results
    if is_of_study:
        rounds = Rounds(request._replace(run_overrides=settings))
        runs = rounds.replay().runs
        candidates = [
            _Candidate(spec.training, {"model": spec.variant, "task": spec.task}) for spec in runs
        ]
        if "run" in choices:  # Trials share their variant's names, so only an id finds one.
            own, trials = (
                {spec.run_id for spec in runs},
                {spec.run_id: spec for spec in rounds.trials},
            )
            candidates += [_Candidate(spec, {}) for key, spec in trials.items() if key not in own]
        return [_the_one(candidates, query, results_dir) for query in queries]
    data_path = settings.pop("task.path", None)
    candidates = list(_stored(results_dir, tuple(request.options.run or [""])))
    specs = [_the_one(candidates, query | settings, results_dir) for query in queries]
    return [spec if data_path is None else with_data_at(spec, str(data_path)) for spec in specs]


def _stored(results_dir: Path, prefixes: tuple[str, ...]) -> Iterator[_Candidate]:
    cache: dict[object, Any] = {}
    for path in sorted(results_dir.glob("runs/*/config.yaml")):
        if (run_id := path.parent.name).startswith(prefixes):
            try:
                yield _Candidate(stored_spec(RunFolder(results_dir, run_id), cache), {})
            except Damaged as damage:
                warn(f"{damage}, so its run is left out.")


def _the_one(candidates: list[_Candidate], query: dict[str, Any], results_dir: Path) -> RunSpec:
    found = candidates
    for key, value in query.items():
        # A study's own names come first: all its variants may share the base's class name.
        if any(each.is_called(key, value) for each in candidates):
            found = [each for each in found if each.is_called(key, value)]
        else:
            found = [each for each in found if _matches(each.spec, key, value)]
    specs = _trained(found)
    asked = " ".join(f"{key}={value}" for key, value in query.items())
    if not specs:
        is_hopeless = "run" not in query and not any(c.spec.config.has_network for c in candidates)
        for each in found or (candidates if is_hopeless else []):
            explain_lack_of_weights(each.spec)
        trained = _trained(candidates)
        hint = f"There are:\n{_listing(trained)}" if trained else "Its folder runs/ has the ids."
        if found:
            hint = "Train it first, or add the overrides that its sweep had."
        raise InputError(f"No trained run in {results_dir} matches {asked}. {hint}")
    if len(specs) > 1:
        raise InputError(
            f"{len(specs):,} runs match {asked}. Name one with run=:\n{_listing(specs)}"
        )
    return specs[0]


def _trained(candidates: list[_Candidate]) -> list[RunSpec]:
    return [each.spec for each in candidates if has_weights(each.spec)]


def _matches(spec: RunSpec, key: str, value: Any) -> bool:
    if key == "run":
        return spec.run_id.startswith(value)
    if name := component_names(spec).get(key):
        return _plain(name) == _plain(value)
    return bool(flatten(spec.config.model_dump()).get(key) == value)


def _plain(name: object) -> str:
    return str(name).lower().replace("-", "_")


def _listing(specs: list[RunSpec]) -> str:
    return listing(f"{spec.run_id}  ({spec.label})" for spec in specs)


def _attach(specs: list[RunSpec], results_dir: Path) -> None:
    run_ids = {spec.run_id for spec in specs}
    studies = {
        study: [member for member in members if member.run_id in run_ids]
        for study, members in latest_members(read_manifests(results_dir)).items()
    }
    Mirror(results_dir, studies, parse_settings, is_whole=False).catch_up()
