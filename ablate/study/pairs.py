"""A study expanded into its variants on its tasks, each as layers of overrides."""

from pathlib import Path
from typing import NamedTuple

from ablate.config.compose import Layer
from ablate.config.merging import dotted
from ablate.config.options import Request
from ablate.config.plan import Variant
from ablate.config.tuning import Trial
from ablate.config.yaml_file import MAX_CELLS, in_figures
from ablate.errors import InputError
from ablate.study.design import Design
from ablate.study.file import Study


class Pair(NamedTuple):
    """One variant on one task."""

    variant: str
    task: str
    shared: list[Layer]  # the base, the task's entry and the command line
    own: list[Layer]  # the variant's, and then its tuned settings

    def __str__(self) -> str:
        return f"{self.variant} on {self.task}"

    def trying(self, trial: Trial) -> "Pair":
        """Return the pair with the tuned settings of one trial on top."""
        (own,) = self.own
        return self._replace(own=[own, own._replace(overrides=trial)])


class Expansion(NamedTuple):
    """A study's variants and tasks, and the pairs of them that are trained."""

    design: Design
    variants: list[Variant]
    tasks: list[str]
    excluded: set[tuple[str, str]]
    pairs: list[Pair]  # task by task, without the excluded ones


def expand_pairs(study: Study, request: Request) -> Expansion:
    design, folder = Design(study.file), study.code_folder
    base = Layer(dotted(study.file.base), folder)
    command_line = Layer(request.run_overrides, Path.cwd())
    entries = study.file.tasks and {name: dotted(own) for name, own in study.file.tasks.items()}
    tasks = study.file.runner.tasks(
        entries, dotted(study.file.base), request.run_overrides, request.context
    )
    runs, tried = len(study.file.every_seed), {}
    if tune := study.file.tune:
        runs, tried = runs + len(tune.trials) * len(tune.seeds_beside(())), tune.trials[0]
    if (size := design.size() * len(tasks) * runs) > MAX_CELLS:
        raise InputError(
            f"The grid has {in_figures(size)} cells, and the limit is {MAX_CELLS:,}. "
            "Use fewer switches or seeds, or `design: fractional` or `leave_one_out`."
        )
    recipes = design.recipes()
    variants = [recipe.variant for recipe in recipes]
    excluded = design.excluded(variants, list(tasks))
    pairs = [
        Pair(
            variant.name,
            task,
            [base, Layer(entry, folder), command_line],
            [Layer(own, folder, is_variant=True)],
        )
        for task, entry in tasks.items()
        for variant, own in recipes
        if (variant.name, task) not in excluded
    ]
    if not pairs:
        raise InputError("The grid is empty: `exclude` removes every cell.")
    if not any(pair.variant == design.reference for pair in pairs):
        raise InputError(f"`exclude` removes {design.reference}, which the rest are compared with.")
    layers = (layer for pair in pairs for layer in (*pair.shared, *pair.own))
    if "seed" in tried or any(layer.overrides.keys() & {"seed", "~seed"} for layer in layers):
        raise InputError("A study sets the seed. Use study.seeds=[0,1] or only.seeds=[0,1].")
    return Expansion(design, variants, list(tasks), excluded, pairs)
