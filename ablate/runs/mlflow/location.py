"""Where a results folder is mirrored, and the environment that MLflow runs in."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from filelock import BaseFileLock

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


class Address(NamedTuple):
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
        """Whether a guess at where the password ends could send it to the wrong host."""
        return bool(_TWO_READINGS.match(f"{self.login}@"))

    @property
    def uri(self) -> str:
        """The whole URI, in the one spelling that every library reads alike."""
        login = ":".join(quote(unquote(part), safe="") for part in self.login.split(":", 1))
        return f"{self.scheme}{login}{'@' if login else ''}{self.place}{self.query}"

    def hide(self, text: str) -> str:
        """Return what another library said, less the secrets in any of their spellings."""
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
        # A library may have encoded them in a way of its own.
        return re.sub(r"(?<=://)[^\s/]*@|\?[\w.-]+=\S*", "", text)


@dataclass(frozen=True)
class Location:
    results_dir: Path
    given_uri: str | None = field(repr=False)

    @classmethod
    def of(cls, results_dir: Path) -> Self:
        return cls(results_dir, os.environ.get("MLFLOW_TRACKING_URI") or None)

    def __str__(self) -> str:
        """For messages, so without a password."""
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
        """Whether something else keeps the artifacts, and not this results folder."""
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def is_database(self) -> bool:
        return self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))

    @property
    def is_off_limits(self) -> bool:
        """SQLite's locks cannot be trusted on a cluster's shared disks, so jobs leave it shut."""
        return "SLURM_JOB_ID" in os.environ and self.uri.startswith("sqlite:")

    def experiment_name(self, study: str) -> str:
        """Return the name of the study's experiment. On Databricks, it has to be a path."""
        if self.given_uri is None:
            return study
        default = "/Shared/ablate-" if self.uri.startswith("databricks") else ""
        return os.environ.get(PREFIX, default) + study

    def lock(self) -> BaseFileLock:
        return file_lock(self.results_dir / "locks" / "mlflow")


def sqlite_uri(path: Path) -> str:
    """Unescaped, either of these two characters would open another file."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def runs_page(experiment: str) -> str:
    """Return what follows the UI's address."""
    return f"#/experiments/{experiment}/runs{AS_TRAINING}"
