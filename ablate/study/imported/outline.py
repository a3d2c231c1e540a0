"""What a study file says about runs made elsewhere: their names, their goals and its claims."""

from collections.abc import Collection, Mapping
from typing import Any

from ablate.config.options import Request
from ablate.config.plan import SWITCH_LEVELS, Variant
from ablate.config.run import flatten
from ablate.config.schema import validated
from ablate.config.yaml_file import MAX_CELLS
from ablate.errors import InputError, naming, suggest
from ablate.logs.names import find_name
from ablate.study.design import Design
from ablate.study.file import StudyFile, load_study
from ablate.study.grid import expand
from ablate.training.scripts.settings import ScriptScoring


class Outline:
    """Without `study=`, it is empty, and the logs name everything."""

    def __init__(self, request: Request) -> None:
        options = request.options
        self.file = StudyFile(name="Imported logs")
        if "study" in options.model_fields_set:
            groups = request.context.groups
            self.file = load_study(options.study, request.study_overrides, groups).file
        file = self.file
        factors = {*file.switches, *file.factors}
        # `variants: {no_norm: {norm: false}}` gives the logs' name for a variant of the design.
        self._aliases = {
            name: levels
            for name, levels in file.variants.items()
            if levels and levels.keys() <= factors
        }
        designed = {
            "switches": {name: value or {name: True} for name, value in file.switches.items()},
            "variants": {k: v for k, v in file.variants.items() if k not in self._aliases},
        }
        with naming(options.study):
            self.design = Design(file.model_copy(update=designed))
            if self.design.size() > MAX_CELLS:
                raise InputError(f"it has over {MAX_CELLS:,} variants. Use fewer switches.")
            self.variants = [recipe.variant for recipe in self.design.recipes()]
            self.tasks = self._scorings(request)

    def _scorings(self, request: Request) -> dict[str, ScriptScoring]:
        """Return how each task is scored. The name is empty if the study gives none."""
        entries = {
            task: flatten(self.file.base) | flatten(entry) | request.run_overrides
            for task, entry in (self.file.tasks or {"": {}}).items()
        }
        known = request.context.groups.names("task")
        if any("task._target_" in each or each.get("task") in known for each in entries.values()):
            return {  # Our own loop's tasks bring their scoring with them.
                task: ScriptScoring(**goal.model_dump(include={*ScriptScoring.model_fields}))
                for task, goal in expand(request).plan.tasks.items()
            }
        return {
            task: validated(
                ScriptScoring, {k: of.get(f"task.{k}") for k in ScriptScoring.model_fields}, "task."
            )
            for task, of in entries.items()
        }

    def task_of(self, name: str) -> str | None:
        """Return the study's entry for the task that the logs call `name`."""
        if "" in self.tasks or (not name and len(self.tasks) == 1):
            return next(iter(self.tasks))
        return find_name(name, self.tasks)

    def respell(self, names: Collection[str], base: str | None) -> dict[str, Variant]:
        """Return the study's variant for each name that the logs use."""
        variants = {variant.name: variant for variant in self.variants}
        endings = {name.removeprefix(self.file.name).strip(" -+"): name for name in variants}
        spelled: dict[str, Variant] = {}
        for name in names:
            if alias := find_name(name, self._aliases):
                spelled[name] = self._with_levels(alias, self._aliases[alias])
            elif found := find_name(name, variants):
                spelled[name] = variants[found]
            elif not self.design.factors:
                spelled[name] = Variant(name=name, role="extra")
            elif found := find_name(name, endings):
                spelled[name] = variants[endings[found]]
            elif name == base:
                spelled[name] = variants[self.design.reference]
            else:
                raise InputError(
                    f"{name} is not a variant of the study. {suggest(name, variants)} To keep "
                    f"the name, give its switches: variants: {{{name}: "
                    f"{{{next(iter(self.design.factors))}: true}}}}."
                )
        owners: dict[str, str] = {}
        for name, variant in spelled.items():
            if (owner := owners.setdefault(variant.name, name)) != name:
                raise InputError(f"{owner} and {name} are both {variant.name}. Rename one.")
        return spelled

    def _with_levels(self, alias: str, given: Mapping[str, Any]) -> Variant:
        levels = self.design.reference_levels | {
            factor: SWITCH_LEVELS[level] if isinstance(level, bool) else str(level)
            for factor, level in given.items()
        }
        for variant in self.variants:
            if variant.levels == levels:
                return variant
        raise InputError(f"variants.{alias}: the design has no such variant. Correct its levels.")
