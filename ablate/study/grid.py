"""Planning a study: from its file to the spec of each of its runs."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from ablate.code.changes import Conflict
from ablate.config.adaptive import Tuning, describe_trial
from ablate.config.code import CODE_KEYS
from ablate.config.compose import Layer
from ablate.config.options import DEVICE_OPTIONS, LOG_OPTIONS, Only
from ablate.config.plan import Plan, check_claims
from ablate.config.secrets import hide_override
from ablate.config.stages import take_stages
from ablate.errors import InputError, naming, suggest
from ablate.runs.manifest import Member
from ablate.runs.spec import RunSpec
from ablate.study.chains import Chain, chain_specs, every_stage, single_models
from ablate.study.checks import (
    Composed,
    check_ladder,
    check_runs,
    check_trials,
    refuse_collisions,
    refuse_switched,
    refuse_tuned,
    unread_keys,
)
from ablate.study.code import code_changes, conflict_error, refuse_changed_groups
from ablate.study.design import Pair, expand_pairs
from ablate.study.file import LoadedStudy, load_study, margins_of, probe_calls, probe_use
from ablate.study.request import Request
from ablate.study.reuse import reusing, with_revisions
from ablate.study.seeds import AutoSeeds
from ablate.study.setup import doubtful_secrets, lost_comparisons, no_settings, setup_of
from ablate.training.runners import compose, runner_class, runner_for

# Options that change how a sweep runs, and nothing about what it finds.
_HOW_IT_RUNS = (
    "only",
    "workers",
    *DEVICE_OPTIONS,
    "launcher",
    "dry_run",
    "fail_fast",
    "stale",
    "timeout",
    "results_dir",
    *("again", "run", "format", "follow", "yes", "what"),
)
_WHAT_IS_READ = ("source", "out", *LOG_OPTIONS)
# What the plan takes from the study file as it is.
_PASSED_ON = (
    *("name", "description", "also", "ladder", "independent_runs", "libraries_may_differ"),
    *("parts", "looser_thresholds", "claims", "published", "notes", "labels"),
)


@dataclass(frozen=True)
class Grid:
    """A study's plan, and the spec of each of its runs."""

    plan: Plan
    runs: list[RunSpec]  # seed by seed
    path: Path | None = None  # of the study file

    def select(self, only: Only) -> list[RunSpec]:
        """Return the runs that the `only` options keep."""
        is_wanted = selector(self.plan, only)
        return [spec for spec in self.runs if is_wanted(*spec.key)]

    def members(self) -> list[Member]:
        return members(self.runs, {variant.name: variant.levels for variant in self.plan.variants})


def members(specs: Iterable[RunSpec], levels: Mapping[str, dict[str, str]] = {}) -> list[Member]:
    """Convert runs to entries of a study's manifest. `levels` gives each variant's switches."""
    return [
        Member(
            run_id=spec.run_id,
            variant=spec.variant,
            task=spec.task,
            seed=spec.seed,
            levels=levels.get(spec.variant, {}),
            goal=spec.goal,
            stage=spec.stage,
            is_scored=spec.is_scored,
        )
        for spec in specs
    ]


def selector(plan: Plan, only: Only) -> Callable[[str, str, int | None], bool]:
    """Return a predicate on (variant, task, seed) for the `only.*` filters. None is any seed."""
    variants = _selected("variants", only.variants, [each.name for each in plan.variants])
    tasks = _selected("tasks", only.tasks, plan.tasks)
    seeds = _selected("seeds", only.seeds, map(str, plan.seeds))

    def is_wanted(variant: str, task: str, seed: int | None) -> bool:
        return variant in variants and task in tasks and (seed is None or str(seed) in seeds)

    if not any(is_wanted(*key) for key in plan.run_keys()):
        raise InputError("The `only` options leave no run. Widen them.")
    return is_wanted


def expand(request: Request) -> Grid:
    """Plan a study's runs, leaving out those whose settings depend on the results of tuning."""
    planner = Planner(request)
    return planner.grid(planner.tuning())


class Planner:
    """Reads a study, expands it into pairs, composes each pair's settings, and checks the whole."""

    def __init__(self, request: Request, built: LoadedStudy | None = None) -> None:
        reference, groups = request.options.study, request.context.groups
        self._request = request
        self.study = built or load_study(reference, request.study_overrides, groups)
        self._expansion = expand_pairs(self.study, request)
        self._check_switches()
        study, options = self.study, request.options
        self._shared: dict[str, Any] = {  # by all of this command's specs
            **options.model_dump(include={"stale", "timeout", "runs_per_device"}),
            "results_dir": options.results,
            "code_dir": study.code_folder,
            "study_file": study.path,
            "generated": dict(study.generated),
            "sweep_id": uuid4().hex,
            "cache": {},
        }
        self._probes = probe_calls(study, self._expansion.tasks)

    def tuning(self) -> Tuning | None:
        """Return the hyperparameter search's trials and seeds, or None if the study has none."""
        if not (tune := self.study.file.tune):
            return None
        tasks = {}
        for task, pair in self._first_pairs().items():
            _, (config,), goal, *_ = self._compose(pair.trying(tune.trials[0]), [0])
            tasks[task] = tune.on(
                task, goal, measures_on_test=runner_class(config).measures_on_test
            )
        seeds = tune.seeds_beside(set(self.study.file.every_seed))
        return Tuning(trials=tune.trials, seeds=seeds, tasks=tasks)

    def trials(self, tuning: Tuning) -> dict[tuple[str, str], list[list[RunSpec]]]:
        """Return the hyperparameter search's runs, indexed as `[variant, task][trial][seed]`."""
        trials, stages = {}, dict[str, RunSpec]()
        for pair in self._expansion.pairs:
            by_trial = []
            for trial in tuning.trials:
                name = f"{pair.variant} with {describe_trial(trial)}"
                tried = self._compose(pair.trying(trial)._replace(variant=name), tuning.seeds)
                by = tuning.tasks[pair.task].by
                by_trial.append((tried, self._specs(tried, pair, stages, tuned_by=by)))
            every = [spec for _, specs in by_trial for spec in specs]
            check_trials([tried for tried, _ in by_trial], every)
            trials[pair.variant, pair.task] = [specs for _, specs in by_trial]
        every = [spec for by_trial in trials.values() for specs in by_trial for spec in specs]
        found = iter(reusing(with_revisions(every)))
        return {
            key: [[next(found) for _ in specs] for specs in by_trial]
            for key, by_trial in trials.items()
        }

    def grid(self, tuning: Tuning | None) -> Grid:
        """Plan the study's main runs, leaving out those whose tuning has not yet finished."""
        pairs, untuned = self._expansion.pairs, set()
        if tuning:
            chosen = {pair[:2]: tuning.chosen(pair.variant, pair.task) for pair in pairs}
            untuned = {key for key, trial in chosen.items() if trial is None}
            pairs = [pair.trying(chosen[pair[:2]] or tuning.trials[0]) for pair in pairs]
        composed = [self._compose(pair, self.study.file.every_seed) for pair in pairs]
        stages: dict[str, RunSpec] = {}
        by_pair = [self._specs(each, each.pair, stages) for each in composed]
        samples = [each[0] for each in by_pair]
        specs = {spec.key: spec for spec in with_revisions([s for each in by_pair for s in each])}
        plan = self._plan(samples, tuning)
        check_runs(composed, specs.values(), plan.tasks)
        check_ladder(plan, self._expansion.tasks)
        check_claims(plan)
        remarks = [remark for spec in samples for remark in runner_for(spec).remarks()]
        remarks += doubtful_secrets(every_stage(samples))
        remarks += single_models({each.pair[:2]: each.chain for each in composed})
        remarks = [*dict.fromkeys(remarks), *no_settings(unread_keys(composed))]
        plan = plan.model_copy(update={"remarks": [*remarks, *lost_comparisons(plan)]})
        runs = [specs[key] for key in plan.run_keys() if key[:2] not in untuned]
        return Grid(plan, reusing(runs), self.study.path)

    def _specs(
        self,
        composed: Composed,
        pair: Pair,
        stages: dict[str, RunSpec],
        tuned_by: str | None = None,
    ) -> list[RunSpec]:
        """Return the specs of `pair`, or of one of its trials, with their code built.

        `stages` holds those that runs share, by id, and is added to.
        """
        names: dict[str, Any] = {"variant": composed.pair.variant, "task": pair.task}
        probes = {} if tuned_by else self._probes[pair.task]
        try:
            last = composed.chain.last
            specs = chain_specs(last, stages, probes, tuned_by, **names, **self._shared)
        except Conflict as conflict:
            raise conflict_error(conflict, pair, self._expansion) from None
        except InputError as error:
            has_code = any(getattr(composed.configs[0], key) for key in CODE_KEYS)
            raise InputError(f"{composed.pair.variant}: " * has_code + str(error)) from None
        refuse_changed_groups(specs[0].training, self._request.context.groups)
        return specs

    def _sample(self, like: RunSpec, overrides: dict[str, Any]) -> RunSpec:
        """Return a spec like `like`, with the settings of a variant that has these `overrides`."""
        own = [Layer(overrides, self.study.code_folder, is_variant=True)]
        pair = self._first_pairs()[like.task]._replace(own=own)
        return replace(like, config=self._compose(pair, [like.seed]).configs[0])

    def _first_pairs(self) -> dict[str, Pair]:
        firsts: dict[str, Pair] = {}
        for pair in self._expansion.pairs:
            firsts.setdefault(pair.task, pair)
        return firsts

    def _check_switches(self) -> None:
        """Raise if two switches, tuning or the command line set the same setting."""
        design, request = self._expansion.design, self._request
        refuse_switched(design.factors, request.run_overrides)
        if tune := design.file.tune:
            refuse_tuned(tune.trials[0], design, request.run_overrides)
        if design.file.design not in ("add_one", "cumulative"):
            for pair in self._first_pairs().values():
                with naming(pair):
                    before = compose(take_stages(pair.shared)[0], request.context).settings
                refuse_collisions(design.factors, before)

    def _compose(self, pair: Pair, seeds: list[int]) -> Composed:
        with naming(pair):
            chain = Chain([*pair.shared, *pair.own], seeds, self._request)
            if chain.forks:
                design = self._expansion.design
                overrides = design.recipe(design.reference_levels).overrides
                base = Layer(overrides, self.study.code_folder, is_variant=True)
                chain.fork_from(Chain([*pair.shared, base], seeds, self._request))
        return Composed(pair, chain.configs, chain.goal, chain.applied, chain.referred, chain)

    def _plan(self, samples: list[RunSpec], tuning: Tuning | None) -> Plan:
        study, expansion = self.study, self._expansion
        file, design = study.file, expansion.design
        present = {pair.variant for pair in expansion.pairs}
        references: dict[str, RunSpec] = {}
        for spec in samples:
            references.setdefault(spec.task, spec)
        goals = {task: spec.goal for task, spec in references.items()}
        references |= {spec.task: spec for spec in samples if spec.variant == design.reference}
        sample = partial(self._sample, next(iter(references.values())).training)
        return Plan(
            study=study.name,
            design=file.design if design.factors else "none",
            factors={name: list(levels) for name, levels in design.factors.items()},
            variants=[variant for variant in expansion.variants if variant.name in present],
            reference=design.reference,
            tasks=goals,
            seeds=file.every_seed,
            excluded=sorted(
                (v, task) for v, task in expansion.excluded if v in present and task in goals
            ),
            probes={name: probe_use(name, entry).display for name, entry in file.probes.items()},
            within=margins_of(file, goals),
            looks=file.seeds.looks() if isinstance(file.seeds, AutoSeeds) else None,
            tuning=tuning,
            setup=setup_of(design, references),
            code=list(code_changes(expansion, sample)),
            command=_command(self._request, samples) if study.path else "",
            **{key: getattr(file, key) for key in _PASSED_ON},
        )


def _selected(kind: str, wanted: Iterable[object] | None, names: Iterable[str]) -> set[str]:
    known = dict.fromkeys(names)
    chosen = known if wanted is None else [str(name) for name in wanted]
    for name in chosen:
        if name not in known:
            hint = "Add it with study.seeds=." if kind == "seeds" else suggest(name, known)
            raise InputError(f"only.{kind}: the study has no {name}. {hint}")
    return set(chosen)


def _command(request: Request, samples: list[RunSpec]) -> str:
    """Return the sweep's command line, without secrets or the options that change no result."""
    names = samples[0].config.secret_names
    secrets = {value for spec in every_stage(samples) for value in spec.config.carried()[1]}

    def section(argument: str) -> str:
        return argument.lstrip("+~").partition("=")[0].partition(".")[0]

    left_out = (*_HOW_IT_RUNS, *_WHAT_IS_READ)
    kept = [each for each in request.arguments if section(each) not in left_out]
    rest = [hide_override(each, names, secrets) for each in kept if not each.startswith("study=")]
    if (nodes := getattr(request.options.launcher, "nodes", 1)) > 1:  # It is part of the ids.
        rest += ["launcher=slurm", f"launcher.nodes={nodes}"]
    study = f"study={request.options.study}"
    return shlex.join(["ablate", "sweep", study, *rest, *request.flags()])
