"""Fetch the official bAbI archive into the user's cache, once."""

from pathlib import Path
from typing import NamedTuple

import pooch

from ablate.errors import InputError
from ablate.runs.locks import file_lock


class Download(NamedTuple):
    url: str
    sha256: str

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


SOURCES = (
    Download(
        "https://s3.amazonaws.com/text-datasets/babi_tasks_1-20_v1-2.tar.gz",
        "84f5296ab9a1ad0dc9464e08c491d65cd08830fca3acae9ab86f75e0fb81573c",
    ),
    Download(
        "https://dl.fbaipublicfiles.com/parlai/babi/babi.tar.gz",
        "f7f0bee187efca0d81c3daac1b162cda4eb7f9505dee5ad6846eabbed3dbf92e",
    ),
)


def official_archive() -> Path:
    """Return the cached archive, after downloading it from the first source that works."""
    cache = Path(pooch.os_cache("ablate"))
    problems = []
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Workers that start together wait for the first one's download.
        with file_lock(cache / "babi.lock"):
            for source in sorted(SOURCES, key=lambda s: not (cache / s.file_name).exists()):
                try:
                    return _retrieve(source, cache)
                except OSError as error:
                    problems.append(f"{source.url}: {type(error).__name__}")
                except ValueError:
                    problems.append(f"{source.url}: wrong checksum")
    except OSError as error:
        problems.append(str(error))
    raise InputError(
        f"Could not download bAbI ({'; '.join(problems)}). Fetch {SOURCES[0].url} some other way, "
        f"then save it as {cache / SOURCES[0].file_name} or set task.path to it."
    )


def _retrieve(source: Download, cache: Path) -> Path:
    return Path(
        pooch.retrieve(source.url, source.sha256, source.file_name, cache, progressbar=True)
    )
