"""Planning the stages of one variant on one task: `before`, a fork, its training and `after`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ablate.config.code import CODE_KEYS
from ablate.config.compose import Layer
from ablate.config.interpolation import words_in_interpolations
from ablate.config.options import on_gpus
from ablate.config.run import LogScoring, RunConfig, Settings
from ablate.config.schema import refuse_unknown
from ablate.config.secrets import Names
from ablate.config.stages import folders, from_the_top, nested, rewritten, take_stages
from ablate.errors import InputError, naming
from ablate.runs.spec import ProbeCall, RunSpec
from ablate.study.request import Request
from ablate.training.runner import Composer
from ablate.training.runners import SETTINGS, compose, is_script, make_specs

# What a stage takes from the run that has it: where it runs, and in which code.
_INHERITED = (*CODE_KEYS, *Names._fields, "device", "threads")
_ANY_METRIC = {"task.metric": "train_loss"}  # for a script that need log none
_MOST_STAGES = 8
_CODE = re.compile(r"(?<=-[0-9a-f]{12})-[0-9a-f]{10}$")  # what ends the id of a variant's own code


class Link(NamedTuple):
    """The settings of one stage for each of a study's seeds, and the stage before it."""

    stage: str
    configs: list[Settings]
    before: "Link | None" = None
    is_seeded: bool = True


class Chain:
    """Composes layers of overrides into the settings of a run, and of each of its stages."""

    def __init__(self, layers: Sequence[Layer], seeds: list[int], request: Request) -> None:
        self._request, self._origin = request, layers[0].origin
        own, stages = take_stages(layers)
        raw = {name: nested(each) for name, each in stages.items()}
        own = rewritten(own, from_the_top(raw)) if stages else own
        defaults = _ANY_METRIC if "after" in stages and is_script(own) else {}
        self.composition = composition = self._compose("", own, defaults, "before" in stages)
        self.configs = self._configs(composition, seeds)
        self._top = composition.settings | raw
        keys = {key for layer in layers for key in layer.overrides}
        self.applied = {*composition.origins} | keys.difference(*(each.overrides for each in own))
        self.referred = words_in_interpolations(self._top)

        before = self._before("before", stages.get("before"), composition, seeds)
        self.training = Link("", self.configs, before)
        self._after = self._evaluation(stages["after"], seeds, own) if "after" in stages else []
        self.goal = (self._after or self.configs)[0].goal()

    @property
    def forks(self) -> bool:
        return isinstance(first := self.configs[0], RunConfig) and bool(first.train.fork_at)

    @property
    def last(self) -> Link:
        return Link("after", self._after, self.training) if self._after else self.training

    def fork_from(self, base: "Chain") -> None:
        """Have the training go on from the `base`, trained up to this run's `train.fork_at`."""
        ours, theirs = (_without_code(each.training.before) for each in (self, base))
        if ours != theirs:
            raise InputError("its `before` is not the base's, so it cannot fork from the base.")
        trunks = [_trunk(*both) for both in zip(base.configs, self.configs, strict=True)]
        self.training = Link("", self.configs, Link("fork", trunks, base.training.before))

    def _before(
        self, name: str, layers: list[Layer] | None, parent: Composer, seeds: list[int]
    ) -> Link | None:
        if layers is None:
            return None
        if name.count(".") >= _MOST_STAGES:
            raise InputError(f"There are over {_MOST_STAGES} stages. Check for a cycle.")
        with naming(name):
            own, stages = take_stages(self._resolved(layers))
            if "after" in stages:
                raise InputError("what comes after it is the run itself. Remove its `after`.")
            keys = {key.lstrip("~").partition(".")[0] for each in own for key in each.overrides}
            refuse_unknown(keys, SETTINGS)
            if not is_script(own) and "model" not in keys:
                raise InputError("it needs a `script`, a `function` or a `model`. Add one.")
            fixed = [each.overrides["seed"] for each in own if "seed" in each.overrides][-1:]
            if fixed == ["${seed}"] or fixed == [None]:
                fixed = []
            if fixed and (type(fixed[0]) is not int or fixed[0] < 0):
                raise InputError(f"seed cannot be {fixed[0]!r:.40}. Give a whole number.")
            defaults = self._inherited(parent, own) | (_ANY_METRIC if is_script(own) else {})
            composition = self._compose(name, own, defaults, "before" in stages)
        seeds = fixed * len(seeds) or seeds
        before = self._before(f"{name}.before", stages.get("before"), composition, seeds)
        with naming(name):
            settings = composition.settings
            is_given = "seed" in words_in_interpolations(settings | {"seed": None})
            is_seeded = not settings.get("script") or settings["reseed"] or is_given
            is_seeded = bool(is_seeded or (before and before.is_seeded))
            configs = self._configs(composition, seeds if is_seeded else [0] * len(seeds))
            if isinstance(configs[0], RunConfig) and configs[0].train.fork_at:
                raise InputError("train.fork_at is for a study's own runs. Remove it here.")
        return Link(name, configs, before, is_seeded and not fixed)

    def _evaluation(
        self, layers: list[Layer], seeds: list[int], run: list[Layer]
    ) -> list[Settings]:
        with naming("after"):
            own, stages = take_stages(self._resolved(layers))
            if stages or any("seed" in layer.overrides for layer in own):
                key = min(stages, default="seed")
                raise InputError(f"it follows the run, and has no `{key}` of its own. Remove that.")
            if not is_script(own):
                raise InputError("it needs a `script` or a `function`. Add one.")
            defaults = self._inherited(self.composition, own)
            if not any("task.metric" in layer.overrides for layer in own):
                task = self.configs[0].model_dump()["task"]
                defaults |= {f"task.{k}": task[k] for k in LogScoring.model_fields if k in task}
                if is_script(run) and not any("task.metric" in each.overrides for each in run):
                    del defaults["task.metric"]
            composition = self._compose("after", own, defaults, bool(self.training.before))
            return self._configs(composition, seeds)

    def _resolved(self, layers: list[Layer]) -> list[Layer]:
        return rewritten(layers, from_the_top(self._top, self.configs[0].model_dump()))

    def _inherited(self, parent: Composer, own: list[Layer]) -> dict[str, Any]:
        keys = [*_INHERITED, *["folder"] * is_script(own)]
        given = {key.removeprefix("~").partition(".")[0] for key in parent.origins}
        values = {key: parent.settings.get(key) for key in keys if key in given}
        run = self.configs[0]  # A stage runs on one of its nodes, with the GPUs that are there.
        values |= {"gpus_per_run": run.gpus_per_run // run.nodes} if run.gpus_per_run else {}
        values |= {"nodes_per_run": 1} if is_script(own) else {}
        return dict(self._resolved([Layer(values, self._origin)])[0].overrides)

    def _compose(
        self, stage: str, layers: list[Layer], defaults: dict[str, Any], has_before: bool
    ) -> Composer:
        lookup = folders(stage, is_script=is_script(layers), has_before=has_before)
        first = [Layer(defaults, self._origin)] * bool(defaults)
        return compose([*first, *rewritten(layers, lookup)], self._request.context)

    def _configs(self, composition: Composer, seeds: list[int]) -> list[Settings]:
        configs: list[Settings] = list(composition.configs(seeds))
        if self._request.options.devices or configs[0].gpus_per_run:
            return on_gpus(configs, composition.settings, composition.origins)
        return configs


def _without_code(link: Link | None) -> list[object]:
    return [link.configs[0].curve_settings(), *_without_code(link.before)] if link else []


def _trunk(base: Settings, variant: Settings) -> Settings:
    """Return the settings with which the base is trained up to the variant's fork."""
    assert isinstance(variant, RunConfig)
    if not isinstance(base, RunConfig):
        raise InputError("train.fork_at needs a base that ablate's own loop trains. Remove it.")
    at, goal = variant.train.fork_at, variant.goal()
    if at and at >= goal.budget:
        raise InputError(
            f"train.fork_at is {at:,}, and runs end at {goal.unit} {goal.budget:,}. Fork earlier."
        )
    changes = {"epochs" if base.train.epochs else "steps": at, "fork_at": at, "keep": "scored"}
    return base.model_copy(update={"train": base.train.model_copy(update=changes)})


def chain_specs(
    link: Link,
    shared: dict[str, RunSpec],
    probes: dict[str, ProbeCall],
    tuned_by: str | None,
    *,
    is_scored: bool = True,
    **fields: Any,
) -> list[RunSpec]:
    """Return a stage's spec for each seed, each with the stages before it.

    Args:
        link: The stage.
        shared: The earlier stages that are planned already, by id. It is added to.
        probes: Those of the run's own training.
        tuned_by: The metric that judges the run, if it is a trial.
        is_scored: Whether this is the last stage, which gives the score.
        **fields: The fields of every spec.
    """
    goal = link.configs[0].goal()
    # To stop when solved would let the test metric into the choice among trials.
    if tuned_by and not link.stage.endswith("before"):
        goal = goal.model_copy(update={"stop_when_solved": False})
    own = {"goal": goal, "stage": link.stage, "is_scored": is_scored}
    own |= {"probes": {} if link.stage else probes, "tuned_by": tuned_by if is_scored else None}
    befores: Sequence[RunSpec | None] = [None] * len(link.configs)
    if link.before:
        planned = chain_specs(link.before, shared, probes, tuned_by, is_scored=False, **fields)
        befores = [shared.setdefault(spec.run_id, spec) for spec in planned]
    return list(make_specs(link.configs, befores, **fields, **own))


def every_stage(specs: Iterable[RunSpec]) -> list[RunSpec]:
    """Return the runs and all their stages, each once, and the earlier stages first."""
    unique: dict[str, RunSpec] = {}
    for stage in (stage for spec in specs for stage in spec.chain):
        unique.setdefault(stage.run_id, stage)
    return sorted(unique.values(), key=lambda stage: (stage.is_scored, len(stage.chain)))


def family_of(run_id: str) -> str:
    """Return what the ids of a run have in common, whatever its code."""
    return _CODE.sub("", run_id)


def planned_stages(specs: Iterable[RunSpec]) -> list[RunSpec]:
    """Return what `every_stage` does, under the ids that the stages have if none stands in."""
    unique: dict[str, RunSpec] = {}
    for spec in specs:
        unique |= {each.run_id: each for each in planned_stages(filter(None, [spec.follows]))}
        unique[spec.run_id] = spec
    return list(unique.values())


def relinked(stages: Iterable[RunSpec]) -> dict[str, RunSpec]:
    """Return changed copies of `planned_stages` by id, each following the copy of its stage."""
    linked: dict[str, RunSpec] = {}
    for spec in stages:
        follows = spec.follows and linked[spec.follows.run_id]
        linked[spec.run_id] = replace(spec, follows=follows) if follows else spec
    return linked


def single_models(chains: dict[tuple[str, str], Chain]) -> Iterator[str]:
    """Yield the report's remark if runs descend from a `before` that the seed does not reach."""
    models: dict[str, set[str]] = {}
    for (_, task), chain in chains.items():
        before = chain.training.before
        before = before.before if before and before.stage == "fork" else before
        if before and not before.is_seeded:
            models.setdefault(task, set()).add(repr(_without_code(before)))
    start = "`before` does not depend on the seed. If it trains a model,"
    if any(len(each) > 1 for each in models.values()):
        yield (
            f"{start} all of a variant's runs descend from one. The verdicts hold for those "
            "models alone, and a difference between them may be the luck of one training."
        )
    elif models:
        yield f"{start} all runs descend from it, and the verdicts hold for that model alone."
