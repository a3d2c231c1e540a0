"""What went wrong with MLflow, whether waiting will cure it, and if not, what will."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.mlflow.location import PREFIX, Location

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


class Fault(InputError):
    """MLflow cannot be used. A fault without a `fix` is an outage, which may pass."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}. {fix}".strip())
        self.cause, self.fix = cause, fix


def require_clear_address(location: Location) -> None:
    if location.address.is_ambiguous:
        fix = "Write / as %2F and @ as %40 in the password, and @ as %40 in the path."
        raise Fault("it is unclear where the password in MLFLOW_TRACKING_URI ends", fix)


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Turn any error of the block into a `Fault`, which holds no password."""
    try:
        yield
    except Fault:
        raise
    except InputError as error:
        raise Fault(cause_of(error, location), "Put that right.") from None
    except Exception as error:  # MLflow, SQLAlchemy and requests each raise their own.
        text = f"{type(error).__name__} {getattr(error, 'error_code', '')} {error}"
        fix = next((fix for signs, fix in _FIXES.items() if re.search(signs, text)), "")
        raise Fault(cause_of(error, location), fix) from None


def cause_of(error: Exception, location: Location) -> str:
    """Return one line on `error`. Secrets go before it is cut, or half of one could be left."""
    text = location.address.hide(str(error)).strip().partition("\n")[0]
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text:.240}"


class Uploads:
    """Lets a file fail to be stored without stopping anything else, and says so once."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.has_failed = False
        self._failures: Counter[tuple[str, str]] = Counter()

    def attempt(self, upload: Callable[[], object], name: str, root: str) -> bool:
        """Return whether the file `name` was stored. `root` is its experiment's artifact root."""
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
