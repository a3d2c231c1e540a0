"""Where a results folder is mirrored, and the environment that MLflow runs in."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import BaseFileLock

from ablate.locks import file_lock

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


@dataclass(frozen=True)
class Location:
    results_dir: Path
    given_uri: str | None

    @classmethod
    def of(cls, results_dir: Path) -> Self:
        return cls(results_dir, os.environ.get("MLFLOW_TRACKING_URI") or None)

    def __str__(self) -> str:
        """For messages, so without a password."""
        return re.sub(r"//[^/]*@", "//", self.given_uri) if self.given_uri else str(self.database)

    @property
    def uri(self) -> str:
        return self.given_uri or sqlite_uri(self.database)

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
    def is_off_limits(self) -> bool:
        """SQLite's locks cannot be trusted on a cluster's shared disks, so jobs leave it shut."""
        return "SLURM_JOB_ID" in os.environ and self.uri.startswith("sqlite:")

    def lock(self) -> BaseFileLock:
        return file_lock(self.results_dir / "locks" / "mlflow")


def sqlite_uri(path: Path) -> str:
    """Unescaped, either of these two characters would open another file."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
