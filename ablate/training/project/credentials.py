"""Finding the secrets that a project's own files hold."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from ablate.config.secrets import Names, is_secret, redact, values_in
from ablate.runs.inputs import is_code
from ablate.training.project.kinds import is_credential

LARGEST_CREDENTIAL = 2**16  # bytes. A larger file is data, whatever its name.
# A name, and then its value: after `=`, `:`, an annotation, `default=` or a comma.
_ASSIGNED = (
    r"""(?<![\w-])(?=[\w-]{,40}(?:key|token|secret|passw))([\w-]+)["']?\]?"""
    r"""(?:\s*(?::[\w\[\] |]{,30})?=|\s*:|(?<=["']),(?:[^()\n]{,60}default=)?)\s*%s([^\s"',]{8,})"""
)
_IN_PYTHON = re.compile(_ASSIGNED % """["']""", re.IGNORECASE)
_IN_SETTINGS = re.compile(_ASSIGNED % """["']?""", re.IGNORECASE)
_PAIR = re.compile(r"""([\w.-]+)["']?(?: *[=:] *|(?<=password) +)["']?([^\s"',]+)""")
_KEY_BLOCK = re.compile(r"-----BEGIN [\w ]*KEY-----(.*?)-----END", re.DOTALL)


def literal_secrets(name: str, text: str) -> set[str]:
    """Return the secrets that the text of the file `name` assigns, as in `api_key = "..."`."""
    literals = (_IN_PYTHON if name.endswith(".py") else _IN_SETTINGS).findall(text)
    return {value for key, value in literals if is_secret(key, value) and not _is_name(value)}


def holds_secret(name: str, text: str, secrets: Collection[str]) -> bool:
    """Whether the text of the file `name` assigns a secret, or has one of the known `secrets`."""
    return bool(literal_secrets(name, text)) or redact(text, secrets) != text


def is_private(path: str, content: bytes, secrets: Collection[str]) -> bool:
    """Whether a file of the project, at `path` from its root, must not be stored elsewhere."""
    if any(map(is_credential, path.split("/"))):
        return True
    if is_code(path) or path.endswith(".json"):
        return holds_secret(path, content.decode(errors="replace"), secrets)
    return redact(content, secrets) != content


def credentials_in(text: str, names: Names) -> set[str]:
    """Return the secrets in a file of credentials: its keys and tokens, and not its settings."""
    words = text.split()
    if len(words) == 1 and re.fullmatch(r"[\w.+/-]{16,}=*", words[0]):
        return set(words)
    found = (values_in(value, names, key) for key, value in _PAIR.findall(text))
    return {block.strip() for block in _KEY_BLOCK.findall(text)}.union(*found)


def secrets_of(credentials: Iterable[str], code: Iterable[str], names: Names) -> set[str]:
    """Return the secrets in some files of `credentials`, and those that files of `code` assign."""
    found: set[str] = set()
    for path in credentials:
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            if os.path.getsize(path) <= LARGEST_CREDENTIAL:
                found |= credentials_in(file.read(), names)
    for path in code:
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            found |= literal_secrets(path, file.read())
    return found


def _is_name(value: str) -> bool:
    """Whether a value is itself a name, as the second of `["api_key", "access_token"]` is."""
    return bool(re.fullmatch(r"-*([a-z]+[_-])*[a-z]+|([A-Z]+_)+[A-Z]+", value))
