"""The record of what a run depended on, which decides whether it is stale."""

from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

NOT_FOUND = "not found"
CHANGED = "changed in mid-run"  # a mark that nothing matches
STAMPED = "size "  # starts a mark of format 1 that holds a file's size and time
SUBMITTED = "ABLATE_SUBMITTED"  # in a job: a digest of each variable that its sweep had
PROGRAMS = {
    *(".py", ".pyx", ".sh", ".bash", ".r", ".jl", ".lua", ".pl", ".js"),
    *(".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh"),
}
SETTINGS = {".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".jsonnet"}

Kind = Literal[
    "module",  # of our loop, by its dotted name, or a built-in
    "file",
    "folder",  # the names and contents of what matches `pattern` below it
    "data",  # the same without code and settings, which count only where they were read
    "names",  # the same without the contents
    "path",  # whether it is there, and where it leads if it is a link
    "ref",  # of the git repository in the folder `path`
    "variable",
]


class Input(BaseModel):
    """One thing that a run depended on, and a mark that changes when it does."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    name: str  # A path starts from the run's code folder, unless it was reached as an absolute one.
    mark: str = ""
    pattern: str = ""
    path: str = ""  # another place where the run may find it
    module: str = ""  # the name by which the import path led to it
    version: str = ""  # of its package, if pip installed that from the user's own source
    may_be_absent: bool = False  # as large data is from a laptop that has the results
    is_assumed: bool = False  # until the run has ended, and what it used is known

    @model_serializer(mode="wrap")
    def _without_defaults(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in write(self).items() if value}

    @property
    def label(self) -> str:
        """The name that messages give it, which no other input of the run has."""
        if self.kind == "variable":
            return f"${self.name}"
        if self.kind == "ref":
            return f"git ref {self.name}" + f" in {self.path}" * (self.path != ".")
        if self.pattern:
            return f"{self.name}/{self.pattern.removesuffix('**')}".removeprefix("./")
        return self.path or self.name

    @property
    def noun(self) -> str:
        """What kind of thing it is to the user: code, data or variables."""
        if self.kind == "variable":
            return "variables"
        is_program = self.kind in ("module", "ref") or is_code(self.pattern or self.name)
        return "code" if is_program else "data"

    def marked(self, mark: str) -> "Input":
        return self.model_copy(update={"mark": mark})


def is_code(name: str) -> bool:
    """Whether a file holds a program or its settings, going by its name."""
    return suffix(name) in PROGRAMS or suffix(name) in SETTINGS


def suffix(name: str) -> str:
    stem, _, ending = name.rpartition("/")[2].rpartition(".")
    return f".{ending.lower()}" if stem else ""


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a result or a probe's reading with its `fingerprint` and `imported` as `inputs`."""
    fields = dict(stored)
    fingerprint, imported = fields.pop("fingerprint", {}), fields.pop("imported", None)
    kept = fields.get("kept_for") and dict.fromkeys(fingerprint, NOT_FOUND) | fields["kept_for"]
    if fingerprint.get("training", "").startswith("revision"):  # Our loop trained it.
        inputs = [Input(kind="module", name=name, mark=mark) for name, mark in fingerprint.items()]
    else:
        inputs = [
            Input(kind="file", name=name, mark=mark, may_be_absent=is_elsewhere)
            for name, mark in fingerprint.items()
            for is_elsewhere in [mark.startswith(STAMPED) or name.startswith("../")]
        ]
    for each in imported or ():
        is_outside = PurePosixPath(each["relative"]).parts[0] == ".."
        found = Input(
            kind="file",
            name=each["relative"],
            mark=each["digest"],
            path=each["path"] * is_outside,
            module=each["module"] * each["is_on_path"],
            version=each.get("version", ""),
            may_be_absent=is_outside,
        )
        inputs.append(found)
        if kept and kept.get(each["module"], "").startswith("now "):
            kept[each["module"]] = kept[found.label] = kept[each["module"]].removeprefix("now ")
    return fields | {"inputs": inputs, "kept_for": kept, "knows_imports": imported is not None}
