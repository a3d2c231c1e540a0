"""The address of a results folder's MLflow, and reporting its failures without its password."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from filelock import BaseFileLock

from ablate.config.secrets import in_environment, redact
from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.locks import file_lock

_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?"
# A query may hold an `@`, and a password a `?`. What follows a whole address is the query.
_BEFORE_QUERY = re.compile(rf"(?:.*?@)??{_HOST}(?:/[^?@]*)?(?=\?[\w.-]+=)", re.DOTALL)
# In `a:1/b@c`, either `1/b` is a password or `/b@c` is a path.
_TWO_READINGS = re.compile(rf"(?:[^/]*@{_HOST}|[\w.-]+:\d+)/.*@", re.DOTALL)
_SECRET_KEY = re.compile("pass|pwd|token|secret|key|sig|auth|cred|odbc", re.IGNORECASE)
PREFIX = "ABLATE_MLFLOW_PREFIX"
AS_TRAINING = "?workflowType=machine_learning"  # Without it, the UI shows its pages for traces.
NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
_ADDRESS = "Correct MLFLOW_TRACKING_URI: it names a server (http://...) or a database."
# Drivers share no error classes, and MLflow wraps theirs, so these match the code and the text.
_FIXES = {
    "UNAUTHENTICATED|UNAUTHORIZED|PERMISSION_DENIED|authentication failed|no password supplied"
    "|Access denied for user|permission denied for|role .* does not exist": (
        "Correct the user, password or token, or have that user given access."
    ),
    "ModuleNotFoundError": "Install that module with pip.",
    "ENDPOINT_NOT_FOUND|Unsupported.*URI|InvalidUrl|NoSuchModuleError|ArgumentError"
    "|database .* does not exist|Unknown database|MLFLOW_ALLOW_FILE_STORE"
    "|not in a valid JSON format": _ADDRESS,
    "CERTIFICATE_VERIFY_FAILED": "Set MLFLOW_TRACKING_SERVER_CERT_PATH to its certificate.",
    "readonly database|unable to open database file|PermissionError": (
        "Make the database and its folder writable."
    ),
}
_TRIES = 3  # After so many failures in a row, files of one name wait for the next command.


class Address(NamedTuple):
    """A tracking URI in parts, so that its secrets can be kept out of messages."""

    scheme: str  # with its `://`
    login: str  # "user:password", as it was typed
    place: str  # the host and the path
    query: str  # with its `?` or `#`

    @classmethod
    def parse(cls, uri: str) -> Self:
        """Split `uri`, also where the odd characters of its password are not percent-encoded."""
        found = re.match(r"[\w+.-]+://", uri)
        scheme = found[0] if found else ""
        rest = uri.removeprefix(scheme)
        found = _BEFORE_QUERY.match(rest)
        head = found[0] if found else rest
        has_login = ":" in head.partition("/")[0] or "@" in head.partition("/")[0]
        login = head.rpartition("@")[0] if has_login else ""
        rest = rest.removeprefix(f"{login}@")
        place = re.split("[?#]", rest)[0]
        return cls(scheme, login, place, rest.removeprefix(place))

    def __repr__(self) -> str:
        return "the given address" if self.is_ambiguous else self.scheme + self.place

    @property
    def is_ambiguous(self) -> bool:
        """Whether unescaped characters leave it unclear where the password ends and host begins."""
        return bool(_TWO_READINGS.match(f"{self.login}@"))

    @property
    def uri(self) -> str:
        """The whole URI, with its user name and password percent-encoded."""
        login = ":".join(quote(unquote(part), safe="") for part in self.login.split(":", 1))
        return f"{self.scheme}{login}{'@' if login else ''}{self.place}{self.query}"

    def hide(self, text: str) -> str:
        """Return `text` without this address's secrets, in any of their spellings."""
        user, _, password = self.login.partition(":")
        pairs = re.findall("([^?#&=]+)=([^&]*)", self.query)
        secrets = [password or user, self.query[1:]]  # A user on its own is often a token.
        secrets += [value for key, value in pairs if _SECRET_KEY.search(key)]
        plain = {read(each) for each in secrets if each for read in (str, unquote, unquote_plus)}
        spellings = {
            spelling
            for each in plain
            for spelling in (each, quote(each, safe=""), quote_plus(each), repr(each)[1:-1])
        }
        for spelling in sorted(spellings, key=len, reverse=True):
            text = text.replace(spelling, "***")
        text = redact(text, in_environment())  # such as MLFLOW_TRACKING_TOKEN
        # A library may have encoded them in a way of its own.
        return re.sub(r"(?<=://)[^\s/]*@|\?[\w.-]+=\S*", "", text)


@dataclass(frozen=True)
class Location:
    """A results folder's MLflow: the one at MLFLOW_TRACKING_URI, or else its own database."""

    results_dir: Path
    given_uri: str | None = field(repr=False)

    @classmethod
    def of(cls, results_dir: Path) -> Self:
        return cls(results_dir, os.environ.get("MLFLOW_TRACKING_URI") or None)

    def __str__(self) -> str:
        """Return the address without its password."""
        return str(self.address if self.given_uri else self.database)

    @property
    def address(self) -> Address:
        return Address.parse(self.given_uri or "")

    @property
    def uri(self) -> str:
        return self.address.uri if self.given_uri else sqlite_uri(self.database)

    @property
    def database(self) -> Path:
        return self.results_dir / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.results_dir / "mlartifacts"

    @property
    def is_server(self) -> bool:
        """Whether this is an HTTP or Databricks tracking server, which stores its own artifacts."""
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def is_database(self) -> bool:
        return self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))

    @property
    def is_off_limits(self) -> bool:
        """Whether this is SQLite inside a Slurm job, where a shared disk makes writing unsafe."""
        return "SLURM_JOB_ID" in os.environ and self.uri.startswith("sqlite:")

    def lock(self) -> BaseFileLock:
        return file_lock(self.results_dir / "locks" / "mlflow")


def sqlite_uri(path: Path) -> str:
    """Return the URI of a SQLite file, escaping the characters that would name another."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def runs_page(experiment: str) -> str:
    """Return the end of the address at which MLflow's UI lists an experiment's runs."""
    return f"#/experiments/{experiment}/runs{AS_TRAINING}"


class MlflowFault(InputError):
    """Raised when MLflow cannot be used. `fix` is advice for the user, or empty for an outage."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}. {fix}".strip())
        self.cause, self.fix = cause, fix


def require_clear_address(location: Location) -> None:
    if location.address.is_ambiguous:
        fix = "Write / as %2F and @ as %40 in the password, and @ as %40 in the path."
        raise MlflowFault("it is unclear where the password in MLFLOW_TRACKING_URI ends", fix)


def as_fault(error: Exception, location: Location) -> MlflowFault:
    """Convert `error` to an `MlflowFault`, with passwords hidden and a suggested fix if known."""
    if isinstance(error, MlflowFault):
        return error
    if isinstance(error, InputError):
        return MlflowFault(cause_of(error, location), "Put that right.")
    text = f"{type(error).__name__} {getattr(error, 'error_code', '')} {error}"
    fix = next((fix for signs, fix in _FIXES.items() if re.search(signs, text)), "")
    return MlflowFault(cause_of(error, location), fix)


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Re-raise the block's errors as "Cannot read MLflow at ...", except for bad user input."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) and not isinstance(error, MlflowFault):
            raise
        fault = as_fault(error, location)
        advice = fault.fix or "Is it MLflow's, and is it up?"
        raise InputError(f"Cannot read MLflow at {location} ({fault.cause}). {advice}") from None


def cause_of(error: Exception, location: Location) -> str:
    """Return the first line of `error`'s message, with the tracking URI's secrets hidden."""
    text = location.address.hide(str(error)).strip().partition("\n")[0]
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text:.240}"


class Uploads:
    """Tries uploads to MLflow. A failed one raises nothing, and only the first gives a warning."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.has_failed = False
        self._failures: Counter[tuple[str, str]] = Counter()

    def attempt(self, upload: Callable[[], object], name: str, root: str) -> bool:
        """Call `upload`, and return whether it stored the file `name` under the URI `root`."""
        if self._failures[root, name] >= _TRIES:
            return False
        try:
            upload()
        except Exception as error:  # Each kind of artifact store raises its own.
            self._failures[root, name] += 1
            if not self.has_failed:
                self._warn(error, name, root)
            self.has_failed = True
            return False
        self._failures[root, name] = 0
        return True

    def _warn(self, error: Exception, name: str, root: str) -> None:
        fix = "Make that place writable from here, with room for the file"
        if self.location.is_server and not root.startswith("mlflow-artifacts:"):
            fix += f", or have the server run with --serve-artifacts and set a new {PREFIX}"
        warn(
            f"MLflow cannot store {name} under {self.location.address.hide(root)} "
            f"({cause_of(error, self.location)}). Metrics still arrive, but files stay missing "
            f"until this is put right. {fix}. The next sweep then adds them."
        )
