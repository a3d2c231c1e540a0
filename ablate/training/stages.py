"""What a run needs of the stages before it: their files, unchanged, and the same training."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from glob import escape, iglob
from itertools import islice
from typing import Any

from ablate.config.run import BEFORE_DIR, GROUPS, RunConfig
from ablate.config.stages import BEFORE_FOLDER, RUN_DIR, RUN_FOLDER
from ablate.errors import InputError
from ablate.runs.files import signature
from ablate.runs.folder import SET_ASIDE, WORK, Result
from ablate.runs.inputs import CHANGED, NOT_FOUND, Input
from ablate.runs.spec import RunSpec
from ablate.training.project.named import strings_in

_IN_BEFORE, _IN_RUN = (f"{RUN_DIR}/{name}" for name in (BEFORE_FOLDER, RUN_FOLDER))
_MOST_SHOWN = 5


def stage_changes(spec: RunSpec, result: Result) -> list[Input]:
    """Return a changed input if the run went on from another training than its stage holds now.

    A stage that was deleted, or left behind when the results were copied, changes nothing.
    """
    if not (before := spec.before) or (mark := before.mark()) == result.before_mark:
        return []
    is_gone = not before.folder.path.exists() and before.run_id == result.before_id
    if is_gone and not any(spec.results_dir.glob(f"{SET_ASIDE}/{before.run_id}-????????T*")):
        return []
    return [Input(kind="path", name="an earlier stage", mark=mark or NOT_FOUND)]


def own_inputs(spec: RunSpec, inputs: Iterable[Input]) -> list[Input]:
    """Return `inputs` without the files of earlier stages, wherever the results lay then."""
    ids = {each.run_id for each in spec.chain[:-1]}
    return [each for each in inputs if not ids or ids.isdisjoint(each.name.split("/"))]


def as_typed(text: str) -> str:
    """Return a command with the folders of earlier stages as the study names them."""
    return text.replace(_IN_BEFORE, BEFORE_DIR).replace(_IN_RUN, RUN_DIR)


def with_before_dir(spec: RunSpec) -> RunConfig:
    """Return the settings of a run of our own loop, with the path that `${before_dir}` names."""
    config = spec.config
    assert isinstance(config, RunConfig)
    if not (before := spec.given.get(BEFORE_FOLDER)):
        return config

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return value.replace(BEFORE_DIR, str(before.output)) if isinstance(value, str) else value

    return config.model_copy(update={k: filled(getattr(config, k)) for k in (*GROUPS, "edits")})


def require_files(spec: RunSpec, folder: str) -> None:
    """Raise if the settings name a file in a stage's `folder` that no one has written.

    A script may pass over a missing file, and train from scratch without a word.
    """
    if not (stage := spec.given.get(folder)):
        return
    start = BEFORE_DIR if spec.config.has_network else f"{RUN_DIR}/{folder}"
    settings = "\n".join(strings_in(spec.config.model_dump(exclude={"resume_args", "as_typed"})))
    for name in re.findall(re.escape(start) + r"""/([^\s'",;:]+)""", settings):
        # It may be the start of a name, as TensorFlow's checkpoints are, or have blanks to fill.
        pattern = re.sub(r"\{[^}]*\}|%\d*[ds]", "*", name.rstrip("/").replace("[", "[[]")) + "*"
        tops = stage.output, spec.folder / WORK / folder
        if not any(next(iglob(f"{escape(str(top))}/{pattern}"), None) for top in tops):  # noqa: PTH207
            files = (path for path in sorted(stage.output.rglob("*")) if path.is_file())
            wrote = [os.path.relpath(path, stage.output) for path in islice(files, _MOST_SHOWN)]
            raise InputError(
                f"{as_typed(start)}/{name} is missing. {stage.label} wrote "
                f"{', '.join(wrote) or 'no file'} in {stage.output}. Correct the path."
            )


@contextmanager
def watching_stages(spec: RunSpec) -> Iterator[None]:
    """Raise after the block if it changed a file of an earlier stage, and mark that as stale.

    Only a program that is not Python can, and only where it got a link to a large file.
    """
    files = {
        path: stage
        for stage in spec.given.values()
        for path in stage.output.rglob("*")
        if path.is_file() and path.suffix != ".json"  # Ours are rewritten, and all are small.
    }
    stamps = dict(zip(files, signature(*files), strict=True))
    try:
        yield
    finally:
        for path in (path for path, stamp in stamps.items() if signature(path) != [stamp]):
            spoilt = Input(kind="file", name=f"its {path.name}, which a run changed", mark=CHANGED)
            with (folder := files[path].folder).claim():
                if result := folder.read_result():
                    folder.write_result(result.changed(inputs=[*result.inputs, spoilt]))
            raise InputError(f"{path} changed while it ran. Runs share it, so work on a copy.")
