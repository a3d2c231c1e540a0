"""A user's YAML file of settings, read within limits and with its faults worded."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ablate.errors import InputError
from ablate.spec.limits import check_yaml

MAX_FILE_BYTES = 2**20
MAX_FILE_VALUES = 200_000


def read_yaml(path: Path) -> Any:
    """Return the file's content as plain values, with its interpolations as they are written."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"a file of settings may hold {MAX_FILE_BYTES // 2**20} MiB. Is this one?"
            )
        # From bytes, the YAML reader honours a byte-order mark. OmegaConf's refuses repeated keys.
        content = path.read_bytes()
        check_yaml(content, MAX_FILE_VALUES)
        with omegaconf_errors():
            return OmegaConf.to_container(OmegaConf.load(BytesIO(content)))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}: " if mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except ValueError as error:  # such as a number of thousands of digits
        raise InputError(f"a value cannot be read: {error!s:.100}") from None
    except OSError as error:
        raise InputError(error.strerror or "it should map keys to values.") from None


@contextmanager
def omegaconf_errors() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key or 'A setting'} is still ???. Fill it in.") from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{error.full_key or 'A setting'} cannot be read: {cause}") from None
