"""From a study's composed settings to the jobs that would train them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from ablate.config.goal import Goal
from ablate.config.options import Options
from ablate.config.run import RunConfig
from ablate.config.schema import validated
from ablate.errors import InputError, suggest
from ablate.runs.files import digest
from ablate.runs.fingerprint import Fingerprinter
from ablate.runs.folder import RunFolder
from ablate.runs.identity import RunNamer
from ablate.runs.spec import ProbeCall, RunSpec, probe_call
from ablate.study.file import ProbeUse, Study
from ablate.study.pairs import Pair
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.project import Project
from ablate.training.scripts.settings import Config, ScriptConfig


class JobMaker:
    """Makes one command's jobs, which share what has been read of the code and the data."""

    def __init__(self, study: Study, tasks: list[str], options: Options) -> None:
        self._study, self._options, self._results_dir = study, options, options.results
        self._namer, self._code = RunNamer(), Fingerprinter(study.code_folder)
        self._probes = {task: self._probe_calls(task, tasks) for task in tasks}
        self._projects: dict[object, Project] = {}
        self._sweep = uuid4().hex

    def jobs(
        self, pair: Pair, configs: Sequence[Config], goal: Goal, tuned_by: str | None = None
    ) -> Iterator[RunSpec]:
        """With `tuned_by` they are trials, which must give that metric and are not probed."""
        first, probes = configs[0], {} if tuned_by else self._probes[pair.task]
        if isinstance(first, ScriptConfig) and probes:
            raise InputError(f"Probes cannot load the network of {pair}. Remove `probes`.")
        if isinstance(first, RunConfig) and first.train.keep == "best":
            weights = [goal.select, goal.select_direction]  # others than a reading of the last
            probes = {
                name: call._replace(key=digest([call.key, weights]), former_keys=())
                for name, call in probes.items()
            }
        shared: dict[str, Any] = {
            "goal": goal,
            "code": self._code,
            "fingerprint": {} if isinstance(first, ScriptConfig) else self._code.of_run(first),
            "probes": probes,
            "tuned_by": tuned_by,
            "stale": self._options.stale,
            "timeout": self._options.timeout,
            "runs_per_device": self._options.runs_per_device,
        }
        for config in configs:
            run = RunFolder(self._results_dir, self._namer.run_id(config))
            fields: dict[str, Any] = shared | {
                "label": f"{pair}, seed {config.seed}",
                "folder": run,
            }
            if isinstance(config, ScriptConfig):
                fields |= {"project": self._project(config), "pair": str(pair)}
                yield ScriptJob(config=config, sweep=self._sweep, **fields)
            else:
                yield RunSpec(config=config, **fields)

    def _project(self, config: ScriptConfig) -> Project:
        key, study = repr([config.folder, config.inputs, config.outputs]), self._study
        if key not in self._projects:
            folder = (study.code_folder / Path(config.folder).expanduser()).resolve()
            self._projects[key] = Project(
                folder, config.inputs, config.outputs, study.generated, study.path
            )
        return self._projects[key]

    def _probe_calls(self, task: str, tasks: list[str]) -> dict[str, ProbeCall]:
        calls = {}
        for name, entry in self._study.file.probes.items():
            wanted = probe_use(name, entry).tasks
            for each in wanted or ():
                if each not in tasks:
                    hint = suggest(each, tasks)
                    raise InputError(f"probes.{name}: there is no task {each}. {hint}")
            if wanted is None or task in wanted:
                settings = {k: v for k, v in entry.items() if k not in ProbeUse.model_fields}
                calls[name] = probe_call(settings, self._code)
        return calls


def probe_use(name: str, entry: dict[str, Any]) -> ProbeUse:
    own = {key: value for key, value in entry.items() if key in ProbeUse.model_fields}
    return validated(ProbeUse, own, f"probes.{name}.")
