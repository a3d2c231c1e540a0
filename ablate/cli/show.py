"""`ablate show`: print all that is known of one run."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ablate.cli.output import json_answer
from ablate.cli.status import OPTIONS
from ablate.code.kept import checkout_command
from ablate.config.run import flatten
from ablate.console import duration, say, warn
from ablate.errors import InputError
from ablate.launch.progress import describe_ending
from ablate.launch.slurm import queued
from ablate.runs.folder import OUTPUT
from ablate.runs.inputs import NOT_FOUND, Input
from ablate.study.request import Request
from ablate.study.standing import standing_of
from ablate.study.swept import read_choice, recalled, stored_run
from ablate.training.runners import runner_for, stored_spec
from ablate.training.status import Status, status

_AS_STORED = ("started_at", "ended_at", "seconds", "device", "git_commit", "versions", "warnings")
_MOST_INPUTS = 30  # in the text; the JSON has them all


def show_run(*arguments: str) -> dict[str, Any]:
    """Print one run's state, settings, command, inputs and score, as `ablate show` does.

    Args:
        *arguments: The command's arguments: the start of a run's id, or `only.*` options that
            leave one run.

    Returns:
        The fields that `format=json` prints.

    Example:
        >>> import ablate
        >>> one = "only.variants=[DNC]", "only.tasks=[key_value_two_way]", "only.seeds=[0]"
        >>> ablate.show_run("study=tour", *one)["state"]
        DNC on key_value_two_way, seed 0
        ...
        'waiting'
    """
    with json_answer(arguments) as answer:
        request = read_choice(arguments, OPTIONS)
        run, study = _find(request)
        answer |= _fields(run, study)
        if request.options.format == "text":
            _print(run, answer)
    return answer


main = show_run


def _find(request: Request) -> tuple[Status, str | None]:
    """Return the chosen run, and its study. A run that is in no study's plan has none."""
    try:
        with recalled(request) as study:
            swept = study.plan()
            run = study.status(swept.the_run(), queued(request.options.results))
            return run, swept.grid.plan.study
    except InputError as error:
        if not (folder := stored_run(request)):
            raise
        warn(f"{error}\nSo this is from the run's folder alone, and does not say if it is stale.")
    run = status(stored_spec(folder, {}))
    return run._replace(is_stale=False, changed=[]), None


def _fields(run: Status, study: str | None) -> dict[str, Any]:
    spec, result = run.spec, run.result
    stored = result.model_dump(mode="json") if result else {}
    is_brief = not spec.config.has_network  # A script gets only the settings that are given.
    settings = spec.config.model_dump(mode="json", exclude={"as_typed"}, exclude_defaults=is_brief)
    is_readable = run.is_done and not spec.tuned_by
    tree = result.revision.get("tree") if result else None
    return standing_of(run).fields() | {
        "study": study,
        "folder": str(spec.folder.path),
        "log": str(spec.folder / OUTPUT) if (spec.folder / OUTPUT).exists() else None,
        "checkout": checkout_command(spec.results_dir, tree) if tree else None,
        "command": runner_for(spec).command() or None,
        "settings": json.loads(json.dumps(settings), parse_constant=str),  # JSON has no NaN.
        "inputs": [each.label for each in result.inputs] if result else [],
        "source": (stored.get("quote") or "metrics.jsonl") if is_readable else None,
        "why_stale": [_why(each, run) for each in run.changed] if run.is_stale else [],
        "is_kept": run.is_stale and run.is_kept,
        "follows": spec.before and spec.before.run_id,
        **{name: stored.get(name) for name in _AS_STORED},
    }


def _why(change: Input, run: Status) -> str:
    if change.name == run.fault:
        return f"an earlier ablate may have got it wrong: {run.fault}"
    return f"{change.label} {'is gone' if change.mark == NOT_FOUND else 'has changed'}"


def _print(run: Status, fields: Mapping[str, Any]) -> None:
    state = describe_ending(run) if run.is_done else run.state
    if progress := "" if run.is_done else standing_of(run).progress():
        state += f", at {progress}"
    began = fields["started_at"] and f"{datetime.fromtimestamp(fields['started_at']):%F %T}"
    inputs, settings = fields["inputs"], flatten(fields["settings"]).items()
    if len(inputs) > _MOST_INPUTS:
        inputs = [*inputs[:_MOST_INPUTS], f"... and {len(inputs) - _MOST_INPUTS:,} more"]
    sections = {
        "Id": fields["id"],
        "State": state,
        "Error": fields["reason"],
        "Read from": fields["source"],
        "Stale": fields["why_stale"] + ["stale=keep has accepted that"] * fields["is_kept"],
        "Warnings": fields["warnings"],
        "Host": ", ".join(filter(None, [fields["host"], fields["device"]])),
        "Began": began,
        "Took": fields["seconds"] and duration(fields["seconds"]),
        "Follows": fields["follows"],
        "Its code": fields["checkout"],
        "Command": fields["command"],
        "Commit": fields["git_commit"],
        "Settings": [f"{key}={value}" for key, value in settings if value not in (None, [], {})],
        "Inputs": inputs,
        "Folder": run.result and fields["folder"],
    }
    say(run.spec.label, "bold")
    for heading, content in sections.items():
        for place, line in enumerate(content if isinstance(content, list) else [content]):
            if line:
                say(f"  {'' if place else heading:<11}{line}")
