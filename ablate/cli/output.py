"""`format=json`: a command's answer as one object on the standard output."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from ablate.errors import InputError, RunsFailed

FORMAT_VERSION = 1
_ASKS_FOR_JSON = re.compile(r"""\+*format=['"]?json['"]?""")


@contextmanager
def json_answer(arguments: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yield a dict for a command's answer, and print it afterwards if `format=json` asks for it.

    The standard output then holds one object and nothing else, even after an error.
    """
    is_json = any(map(_ASKS_FOR_JSON.fullmatch, arguments))  # They may not parse.
    fields: dict[str, Any] = {"format_version": FORMAT_VERSION, "error": None}
    try:
        with redirect_stdout(sys.stderr) if is_json else nullcontext():
            yield fields
    except (InputError, RunsFailed) as error:
        fields["error"] = str(error)
        raise
    except BaseException as error:
        fields["error"] = type(error).__name__
        raise
    finally:
        if is_json:
            print(json.dumps(fields, default=str, allow_nan=False))
