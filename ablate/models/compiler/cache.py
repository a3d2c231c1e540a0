"""Keep compiled steps on disk, so that a machine compiles each of them once."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ablate.models.simd.progress import compiling

# A file holds this line, the SHA-256 of the rest, and the code.
_HEADER = b"ablate compiled step, format 1\n"


def cached(key: str, what: str, build: Callable[[], bytes]) -> bytes:
    """Return the code that is stored under `key`, or `build` and store it.

    `key` must cover all that the code depends on. `what` names it in the progress message.
    """
    folder = Path(os.environ.get("ABLATE_CACHE") or user_cache_path("ablate")) / "steps"
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.step"
    if (code := _read(path)) is not None:
        return code
    with ExitStack() as stack:
        with suppress(OSError):  # the folder is read-only, so each process compiles for itself
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (code := _read(path)) is None:  # Another worker may have been at it.
            with compiling(what):
                code = build()
            with suppress(OSError):  # A half-written file fails its checksum, so no reader uses it.
                path.write_bytes(_HEADER + hashlib.sha256(code).digest() + code)
    return code


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes().removeprefix(_HEADER)
    except OSError:
        return None
    checksum, code = content[:32], content[32:]
    return code if hashlib.sha256(code).digest() == checksum else None
