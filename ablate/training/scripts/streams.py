"""The logs of a run's other ranks and nodes, which lie beside its `output.log`."""

from dataclasses import replace
from pathlib import Path

from ablate.logs import PrintedLines
from ablate.logs.curves import Log
from ablate.runs.folder import OUTPUT
from ablate.training.scripts.process import whole_output


def log_of(folder: Path, stream: str) -> Path:
    """Return the log of a stream: "" for the run's own, a rank's number, or such as "-node1"."""
    return (folder / OUTPUT).with_stem(Path(OUTPUT).stem + stream)


def other_logs(folder: Path) -> list[Path]:
    """Return the logs in a run's folder beside `output.log`, in the order of their ranks."""
    return sorted(folder.glob(log_of(folder, "?*").name), key=lambda log: (len(log.name), log))


def printed_logs(
    folder: Path, printed: PrintedLines, pattern: str | None, metric: str
) -> list[Log]:
    """Return what each stream printed. `printed` has read the run's own.

    They are rivals for the score, so ranks that agree give one, and those that differ a question.
    """
    texts = {log.name: whole_output(log) or "" for log in other_logs(folder)}
    readers = {OUTPUT: printed}
    if log_of(folder, "0").name in texts:
        # The ranks wrote to a program such as `tee`, which may have passed their lines on.
        copied = {line for text in texts.values() for line in text.split("\n")}
        lines = (whole_output(folder / OUTPUT) or "").split("\n")
        texts[OUTPUT] = "\n".join("" if line in copied else line for line in lines)
    for name, text in texts.items():
        readers[name] = PrintedLines(pattern)
        readers[name].feed(text)
        readers[name].end()
    return [replace(reader.log(metric), place=name) for name, reader in readers.items()]
