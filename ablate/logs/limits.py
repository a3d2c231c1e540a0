"""How large a log may be. A file's size is checked before any of it is read."""

from pathlib import Path

from ablate.errors import InputError

MIB = 2**20
MAX_TABLE_BYTES = 256 * MIB  # CSV and JSON, which are held in memory
MAX_TEXT_BYTES = 1024 * MIB
MAX_EVENT_BYTES = 16 * 1024 * MIB  # Images make up most of such a file, and are stepped over.
MAX_PRINTED_VALUES = 2_000_000  # 64 MB
MAX_PRINTED_NAMES = 10_000
MAX_LINE = 10_000  # characters
MAX_RUNS = 100_000
MAX_FILES = 1_000_000  # that a pattern matches, or one run has
MAX_VALUES = 50_000_000  # of all the runs of a report


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"it is {size / MIB:,.0f} MiB, and the limit for such a log is {limit // MIB:,} MiB. "
            "Keep fewer rows or columns."
        )
