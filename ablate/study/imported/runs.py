"""The runs found in other tools' logs: cleaning their list, and making tidy tables of them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ablate.analysis.results.axis import require_scored
from ablate.analysis.results.curves import describe_lengths, fit_goals, judge_runs
from ablate.analysis.results.tables import CURVE_COLUMNS, Results, RunKey, Trace, run_keys
from ablate.config.goal import LOSSES, Goal
from ablate.config.plan import Plan
from ablate.config.schema import MAX_RUNS
from ablate.console import count
from ablate.errors import InputError
from ablate.logs.curves import MAX_VALUES, Curve, FoundRun, MetricNotFound
from ablate.logs.names import find_name, fold, in_natural_order, listed
from ablate.study.imported.endings import ShortRuns, cut_short, has_diverged

MAX_NOTICES = 12
_TOTALS = {"mean", "avg", "average", "median", "std", "stdev", "stddev", "total", "overall"}
_SUMMARIES = {*_TOTALS, "sd", "se", "sem", "min", "max", "best", "sum", "summary"}  # as a seed
Traces = dict[RunKey, dict[str, Trace]]


def cleaned(found: Iterable[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Drop summary rows and stray matches from the `found` runs, noting each in `remarks`."""
    runs = _with_one_spelling(_without_summaries(_within_limits(found), remarks), remarks)
    remarks[:0] = _describe_reading(runs)
    return _without_strays(runs, remarks)


def _within_limits(found: Iterable[FoundRun]) -> list[FoundRun]:
    runs, values = [], 0
    for run in found:
        runs.append(run)
        if isinstance(run.curve, Curve):
            values += sum(len(trace.steps) for trace in run.curve.metrics.values())
        if len(runs) > MAX_RUNS or values > MAX_VALUES:
            limit = f"{MAX_RUNS:,} runs or {MAX_VALUES:,} values"
            raise InputError(f"The logs pass the limit of {limit}. Report fewer at a time.")
    return runs


def _without_summaries(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Drop "runs" that are really a results table's rows of means or totals.

    A variant named `mean` could be real (mean pooling), so only a single, final row is dropped.
    """
    sizes = Counter((run.variant, run.task) for run in runs)
    end = len(runs)
    while end and fold((run := runs[end - 1]).variant) in _TOTALS:
        if sizes[run.variant, run.task] > 1 or max(sizes.values()) == 1:
            break
        end -= 1
    is_summary = [at >= end or fold(run.seed) in _SUMMARIES for at, run in enumerate(runs)]
    if all(is_summary):
        return list(runs)
    if places := [run.place for run, skip in zip(runs, is_summary, strict=True) if skip]:
        remarks.append(f"Left out as a summary of other runs: {listed(places)}.")
    return [run for run, skip in zip(runs, is_summary, strict=True) if not skip]


def _with_one_spelling(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Merge names that differ only in spaces or Unicode form, and remark on near misses."""
    spelled: dict[str, str] = {}
    runs = [
        run._replace(
            variant=spelled.setdefault(_as_shown(run.variant), run.variant),
            task=spelled.setdefault(_as_shown(run.task), run.task),
        )
        for run in runs
    ]
    for names in ({run.variant for run in runs}, {run.task for run in runs}):
        alike: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names):
            alike[_as_shown(name).casefold().replace("_", " ").rstrip(".")].append(name)
        remarks += [
            f"These names are nearly alike, but are kept apart: {listed(group)}. If they are one, "
            "spell them alike."
            for group in alike.values()
            if len(group) > 1
        ][:3]
    return runs


def _as_shown(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _describe_reading(runs: Sequence[FoundRun]) -> list[str]:
    """Return the report's sentences on how many runs were read, from where, with what notices."""
    writers: dict[str, list[str]] = defaultdict(list)
    notices: dict[str, list[str]] = defaultdict(list)
    curves = [(run.place, run.curve) for run in runs if isinstance(run.curve, Curve)]
    for place, curve in curves:
        file, _, writer = curve.origin.rpartition(", as ")
        writers[writer].append(file)
        for notice in dict.fromkeys(curve.notices):
            notices[notice].append(place)
    sentences = [
        f"Read {count(len(files), 'run')} as {writer}, from {listed(dict.fromkeys(files), 2)}."
        for writer, files in writers.items()
    ]
    commonest = sorted(notices.items(), key=lambda entry: -len(entry[1]))
    for notice, places in commonest[:MAX_NOTICES]:
        sentences.append(notice if len(places) == len(curves) else f"{listed(places, 3)}: {notice}")
    if rest := commonest[MAX_NOTICES:]:
        affected = dict.fromkeys(place for _, places in rest for place in places)
        sentences.append(f"There are more such notices on {listed(affected, 3)}.")
    return sentences


def _without_strays(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Return the runs less what a pattern matched by accident, such as a folder of plots."""
    faults = [run.curve for run in runs if isinstance(run.curve, InputError)]
    if len(faults) == len(runs):
        telling = (f for f in faults if not isinstance(f, MetricNotFound) or f.found)
        raise next(telling, faults[0] if faults else InputError("There is no run. Check source=."))
    real = [run for run in runs if not isinstance(run.curve, MetricNotFound) or run.curve.found]
    variants, tasks = {run.variant for run in real} - {""}, {run.task for run in real}
    kept = [
        run.variant in variants
        and run.task in tasks
        and (isinstance(run.curve, Curve) or not run.seed or any(map(str.isdigit, run.seed)))
        for run in runs
    ]
    strays = [run for run, is_kept in zip(runs, kept, strict=True) if not is_kept]
    remarks += [f"{run.place} is left out. {run.curve}" for run in strays[:5]]
    if strays[5:]:
        remarks.append(f"Also left out: {listed([run.place for run in strays[5:]], 50)}.")
    return [run for run, is_kept in zip(runs, kept, strict=True) if is_kept]


def with_whole_seeds(
    runs: Sequence[FoundRun], remarks: list[str]
) -> tuple[dict[RunKey, FoundRun], bool]:
    """Key the runs by (variant, task, integer seed), and say whether those seeds pair them.

    If seeds are not numbers, or no two variants share one, each variant's are numbered from 0.
    """
    runs = _without_failed_tries(runs, remarks)
    numbers = [_number(run.seed) for run in runs]
    seeded = {
        (run.variant, run.task, number): run
        for run, number in zip(runs, numbers, strict=True)
        if number is not None
    }
    if len(seeded) == len(runs):
        sharing = Counter((task, seed) for _, task, seed in seeded)
        if max(sharing.values()) > 1 or len({run.variant for run in runs}) == 1:
            return seeded, True
        reason = "No two variants share a seed"
    else:
        reason = "The runs' seeds are not given as numbers"
    groups: dict[tuple[str, str], list[FoundRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: in_natural_order(f"{run.seed} {run.place}")):
        groups[run.variant, run.task].append(run)
    if has_several := any(len(group) > 1 for group in groups.values()):
        remarks.append(
            f"{reason}, so each variant's runs are numbered from 0, and are not paired. "
            "runs.csv gives each one's source."
        )
    keyed = {(*key, seed): run for key, group in groups.items() for seed, run in enumerate(group)}
    return keyed, not has_several


def fault_of(run: FoundRun) -> str:
    """Return why a run's log gives no score, or "" if it gives one."""
    if isinstance(run.curve, InputError):
        return str(run.curve)
    endings = {"crashed": "crashed", "running": "is still running"}
    return f"{run.place} {endings[run.curve.ending]}." if run.curve.ending in endings else ""


def _without_failed_tries(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    kept: dict[object, FoundRun] = {}
    repeated = []
    for place, run in enumerate(runs):
        key = (run.variant, run.task, run.seed) if run.seed else place
        if (other := kept.setdefault(key, run)) is run:
            continue
        if not fault_of(run) and not fault_of(other):
            raise InputError(
                f"{other.place} and {run.place} are both {run.variant}, seed {run.seed}. Remove "
                "one, or tell them apart by their variant or their task."
            )
        kept[key], failed = (other, run) if fault_of(run) else (run, other)
        repeated.append(
            f"{failed.place} is left out for another try at its seed. {fault_of(failed)}"
        )
    remarks += repeated[:5]
    remarks += [f"So are {len(repeated) - 5:,} more."] if len(repeated) > 5 else []
    return list(kept.values())


def _number(seed: str) -> int | None:
    """Return the whole number in a seed such as `3`, `3.0` or `seed_3`, or None."""
    found = re.fullmatch(r"(?:[^\W\d]+[-= ]?)?([0-9]{1,15})(?:[.,]0+)?", seed)
    return int(found[1]) if found else None


def tidy_results(found: Mapping[RunKey, FoundRun], plan: Plan, short_runs: ShortRuns) -> Results:
    """Convert imported runs to `Results`. An unusable run is listed with an error and no curve."""
    logs = {key: run.curve for key, run in found.items() if isinstance(run.curve, Curve)}
    errors = {key: fault for key, run in found.items() if (fault := fault_of(run))}
    traces = {
        key: _respelled(log.metrics, plan.tasks[key[1]], plan.also)
        for key, log in logs.items()
        if key not in errors
    }
    if not traces:
        raise InputError(f"No run has finished. {listed(errors.values(), 1)}")
    errors |= {
        key: f"{found[key].place} {lack}" for key, lack in _unselectable(traces, plan).items()
    }
    traces = {key: run for key, run in traces.items() if key not in errors}
    errors |= cut_short(found, traces, plan.tasks, short_runs)
    traces = _with_scores_at_zero({k: run for k, run in traces.items() if k not in errors}, plan)

    plan = fit_goals(plan, traces)
    absent = [name for name in plan.also if not any(name in run for run in traces.values())]
    remarks = [*plan.remarks, *describe_lengths(traces, plan)]
    remarks += [f"`also` names {name}, which no log has beside its score." for name in absent]
    plan = plan.model_copy(update={"remarks": remarks})
    runs = judge_runs(plan.run_keys(), traces, plan.tasks)
    require_scored(runs, traces, plan.tasks)
    keys = run_keys(runs)
    runs["run_id"] = [found[key].place if key in found else "" for key in keys]
    runs["error"] = ["" if c in traces else errors.get(c, "No log was found.") for c in keys]
    scored = {key[:2] for key in traces}
    details = [_details(found.get(key), plan.tasks[key[1]], key[:2] in scored) for key in keys]
    runs[["ending", "source", "warnings", "end"]] = details
    runs["steps"] = runs["steps"].where(runs["error"] == "", runs["end"])
    results = Results(plan, runs, pd.DataFrame(), pd.DataFrame()).canonical()
    return replace(results, curves=_curves(traces, run_keys(results.runs)))


def _details(
    run: FoundRun | None, goal: Goal, has_scored_sibling: bool
) -> tuple[str, str, str, int]:
    """Return how a run ended, where its score stands, the doubts about it, and its last step."""
    if run is None or isinstance(run.curve, InputError):
        # Its siblings log the metric, so it ended before its first evaluation.
        has_crashed = run and isinstance(run.curve, MetricNotFound) and has_scored_sibling
        return "crashed" if has_crashed else "", "", "", 0
    curve = run.curve
    end = int(curve.metrics[goal.metric].steps[-1]) if goal.metric in curve.metrics else 0
    if fault_of(run):
        return curve.ending, "", "", end
    return "", curve.quote(goal), "\n".join(curve.warnings), end


def _respelled(run: dict[str, Trace], goal: Goal, also: list[str]) -> dict[str, Trace]:
    """Rename a run's logged metrics to match the study's spelling, as in `Val Acc` to `val_acc`."""
    spelled = {find_name(name, run): name for name in [*also, *goal.metrics]}
    kept = {name: trace for name, trace in run.items() if name not in spelled or name in LOSSES}
    return kept | {name: run[logged] for logged, name in spelled.items() if logged}


def _unselectable(traces: Traces, plan: Plan) -> dict[RunKey, str]:
    """Return, by run, why `task.select` cannot pick its best evaluation. Raise if none can."""
    lacks: dict[RunKey, str] = {}
    for task, goal in plan.tasks.items():
        sound = {c: r for c, r in traces.items() if c[1] == task and not has_diverged(r, goal)}
        lacking = {key: lack for key, run in sound.items() if (lack := _lack(run, goal))}
        if lacking and len(lacking) == len(sound):
            (variant, _, seed), lack = min(lacking.items())
            raise InputError(
                f"{variant}, seed {seed}, {lack} Nor can any other run of {task} be scored. Name a "
                f"metric that is logged with each {goal.metric}, or remove task.select."
            )
        lacks |= lacking
    return lacks


def _lack(run: Mapping[str, Trace], goal: Goal) -> str:
    if goal.select is None:
        return ""
    choices = run.get(goal.select)
    if choices is None or not np.isfinite(choices.values).any():
        return f"has no {goal.select}, which task.select names, in the log of its {goal.metric}."
    # A score that is given once would pass for the one that was chosen.
    steps = choices.steps[np.isfinite(choices.values)]
    if np.isin(steps, run[goal.metric].steps).sum() < min(2, len(steps)):
        return f"does not log {goal.metric} and {goal.select} together, as task.select needs."
    return ""


def _with_scores_at_zero(traces: Traces, plan: Plan) -> Traces:
    """On tasks that logged only final scores, put them all at step 0, so that runs line up."""
    with_curves = {
        key[1] for key, run in traces.items() if any(len(t.steps) > 1 for t in run.values())
    }
    zero = np.zeros(1, dtype=np.int64)
    return {
        key: run if key[1] in with_curves else {k: Trace(zero, t.values) for k, t in run.items()}
        for key, run in traces.items()
    }


def _curves(traces: Traces, order: Sequence[RunKey]) -> pd.DataFrame:
    """Return the table of curves as `Results.canonical` would, with no second copy of it."""
    keys = [key for key in order if key in traces]
    sizes = [sum(len(trace.steps) for trace in traces[key].values()) for key in keys]
    labels = np.array(keys, dtype=object).reshape(-1, 3).T
    kinds = {"step": np.int64, "metric": object, "value": np.float64}
    columns = {name: np.empty(sum(sizes), kind) for name, kind in kinds.items()}
    for key, size, end in zip(keys, sizes, np.cumsum(sizes), strict=True):
        names = sorted(traces[key])
        steps, values = zip(*map(traces[key].get, names), strict=True)
        metrics = np.array(names, dtype=object).repeat([len(each) for each in steps])
        by_step = np.concatenate(steps).argsort(kind="stable")
        for name, parts in (("step", steps), ("metric", [metrics]), ("value", values)):
            columns[name][end - size : end] = np.concatenate(parts)[by_step]
    columns |= {"variant": labels[0].repeat(sizes), "task": labels[1].repeat(sizes)}
    columns["seed"] = labels[2].astype(np.int64).repeat(sizes)
    text = pd.StringDtype("python", np.nan)
    typed = {
        name: pd.Series(
            columns[name], dtype=text if columns[name].dtype == object else None, copy=False
        )
        for name in CURVE_COLUMNS
    }
    return pd.DataFrame(typed, copy=False)
