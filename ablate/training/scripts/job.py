"""A script's run as the modules of this package see it: its settings, folder and project."""

from pathlib import Path

from ablate.runs.files import digest
from ablate.runs.spec import RunSpec
from ablate.training.scripts.project import Project
from ablate.training.scripts.settings import ScriptConfig

WORK, OUTPUT = "work", "output.log"  # in the run's folder


class ScriptJob:
    """The parts of a spec that matter to a script or a function."""

    def __init__(self, spec: RunSpec) -> None:
        assert isinstance(spec.config, ScriptConfig)
        self.spec, self.config, self.goal, self.folder = spec, spec.config, spec.goal, spec.folder

    @property
    def project(self) -> Project:
        """The folder that the script lives in. One command's runs share the object."""
        spec, config = self.spec, self.config
        key = Project, config.folder, repr([config.inputs, config.outputs])
        if key not in spec.cache:
            folder = (spec.code_dir / Path(config.folder).expanduser()).resolve()
            spec.cache[key] = Project(
                folder, config.inputs, config.outputs, spec.generated, spec.study_file
            )
            if spec.code_copy:
                spec.cache[key].use_copy(spec.code_copy)
        return spec.cache[key]  # type: ignore[no-any-return]

    @property
    def way_of_reading(self) -> str:
        """A digest of `read`. A curve that was read in another way is read again."""
        return digest(self.config.read.model_dump())

    @property
    def other_metrics(self) -> list[str]:
        """The metrics that its curve must have beside the score."""
        return [name for name in (self.goal.select, self.spec.tuned_by) if name]
