"""Finding the runs that earlier releases stored under ids which included their secrets."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.config.code import CODE_KEYS
from ablate.config.run import RunConfig, Settings
from ablate.runs.files import Damaged
from ablate.runs.folder import RunFolder
from ablate.runs.identity import data_files

Namer = Callable[[Any, dict[object, Any]], str]


def stored_id(config: Settings, name: Namer, results_dir: Path, cache: dict[object, Any]) -> str:
    """Return the id that `name` gives a run, or else the one under which it is stored already."""
    run_id = name(config, cache)
    if not config.withheld or _has_own_code(config):
        return run_id
    if (key := (stored_id, results_dir)) not in cache:
        cache[key] = _ids_by_stem(results_dir)
    for each in (run_id, name(config.revealed(), cache)):
        if each in cache[key][_stem(each)]:
            return each
    # Equal settings say nothing of the data that a run of our own loop was named after.
    if isinstance(config, RunConfig) and data_files(config):
        return run_id
    wanted = config.curve_settings()
    folders = (RunFolder(results_dir, each) for each in cache[key][_stem(run_id)])
    return next((f.run_id for f in folders if _settings_in(f, config, cache) == wanted), run_id)


def _stem(run_id: str) -> str:
    return run_id.rpartition("-")[0]


def _ids_by_stem(results_dir: Path) -> dict[str, list[str]]:
    ids = defaultdict(list)
    with suppress(OSError):
        for run_id in sorted(path.name for path in (results_dir / "runs").iterdir()):
            ids[_stem(run_id)].append(run_id)
    return ids


def _has_own_code(config: Settings) -> bool:
    return any(getattr(config, key, None) for key in CODE_KEYS)


def _settings_in(folder: RunFolder, like: Settings, cache: dict[object, Any]) -> object:
    """Return what names a stored run, without the secrets that `like` would set aside."""
    if (key := (folder, repr(like.secret_names))) not in cache:
        cache[key] = None
        with suppress(Damaged):
            stored = folder.read_config(type(like).model_validate).revealed()
            if not _has_own_code(stored):
                named = stored.model_copy(update=like.secret_names._asdict())
                cache[key] = named.hidden().curve_settings()
    return cache[key]
