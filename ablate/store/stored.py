"""Records on disk, each with a format version."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ablate.errors import InputError

FORMAT_VERSION = 1


class Damaged(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is {'damaged' if path.exists() else 'missing'}")


class Stored(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: Literal[1] = 1


Record = TypeVar("Record", bound=Stored)


def read_stored(path: Path, schema: type[Record]) -> Record:
    try:
        return schema.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise Damaged(path) from None
    except ValidationError as error:
        for fault in error.errors():
            if fault["loc"] == ("format_version",):
                refuse_newer(path, fault["input"])
        raise Damaged(path) from None


def refuse_newer(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a newer ablate. Upgrade ablate.")
