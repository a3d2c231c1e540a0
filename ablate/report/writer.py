"""Writes a report folder, by way of a draft, so that an interruption leaves no half report."""

import os
import pickle
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from ablate.analysis.effects import effects_frame
from ablate.analysis.results.folder import PLAN_FILE, write_folder
from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis, analyse
from ablate.logs.delimited import csv_text, write_csv
from ablate.report.contents import compose
from ablate.report.document import Document, Passage, Picture, Rendering, Table
from ablate.report.formats import latex, markdown, webpage
from ablate.runs.owned import SUBFOLDERS, folder_lock, list_own_files, own_files, require_free

LEAST_PANELS = 12  # that are worth a process of their own
_GENERATED = re.compile(r"(tables|figures)/[\w-]+\.(csv|md|txt|tex|pdf|png)")  # and so deletable


def write_report(results: Results, folder: Path) -> None:
    """Write the pages, tables, figures and tidy data, in place of any earlier report's.

    Raise, and change nothing, if a file that no report wrote has the name of one of them.
    """
    require_free(folder, [])
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / ".ablate-draft"
    with folder_lock(folder):  # two sweeps of one study may end together
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _write_draft(analyse(results), draft)
            _publish(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write_draft(analysis: Analysis, draft: Path) -> None:
    for subfolder in SUBFOLDERS:
        (draft / subfolder).mkdir(parents=True)
    document = compose(analysis)
    with ExitStack() as stack:
        first, *others = _shared_out(document.blocks(Picture))
        waits = [stack.enter_context(_rendering_aside(share)) for share in others]
        write_folder(analysis.results, draft)
        write_csv(effects_frame(analysis.effects), draft / "effects.csv")
        files, figures = dict(_table_files(document)), _render(first)
        for wait in waits:
            figures |= wait()
    for name, figure in figures.items():
        files |= {f"figures/{name}.pdf": figure.pdf, f"figures/{name}.png": figure.png}
    svgs = {name: figure.svg for name, figure in figures.items()}
    files["report.html"] = webpage.page(document, analysis, files, svgs).encode()
    files["report.md"] = markdown.page(document).encode()
    for name, content in files.items():
        (draft / name).write_bytes(content)


def _shared_out(pictures: list[Picture]) -> list[list[Picture]]:
    """Split the figures into one list for each drawing process, with about equal panel counts."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1  # Forks crash on macOS.
    panels = sum(len(picture.figure) for picture in pictures)
    count = max(1, min(cores, len(pictures), panels // LEAST_PANELS))
    shares: list[list[Picture]] = [[] for _ in range(count)]
    for picture in sorted(pictures, key=lambda picture: -len(picture.figure)):
        min(shares, key=lambda share: sum(len(each.figure) for each in share)).append(picture)
    return shares[::-1]


def _render(pictures: list[Picture]) -> dict[str, Rendering]:
    return {picture.name: picture.figure.render() for picture in pictures}


@contextmanager
def _rendering_aside(pictures: list[Picture]) -> Iterator[Callable[[], dict[str, Rendering]]]:
    """Draw figures in a forked process, and yield a function that waits for them.

    If that process fails, they are drawn in this one, where any error can be shown. A pool's
    workers would wait for ever, holding the report's lock, if this process were killed.
    """
    with TemporaryFile() as file:
        if not (child := os.fork()):
            try:
                pickle.dump(_render(pictures), file)
                file.flush()
                os._exit(0)
            finally:
                os._exit(1)

        def wait() -> dict[str, Rendering]:
            ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            file.seek(0)
            return pickle.load(file) if ended and not ended.si_status else _render(pictures)

        try:
            yield wait
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _table_files(document: Document) -> Iterator[tuple[str, bytes]]:
    for table in document.blocks(Table):
        yield f"tables/{table.name}.csv", csv_text(table.data).encode()
        yield f"tables/{table.name}.md", markdown.table(table).encode()
        yield f"tables/{table.name}.tex", latex.table(table).encode()
    for passage in document.blocks(Passage):
        yield f"tables/{passage.name}.txt", f"{passage.text}\n".encode()
        yield f"tables/{passage.name}.tex", f"{latex.escape(passage.text)}\n".encode()


def _publish(draft: Path, folder: Path) -> None:
    current = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
    require_free(folder, current)
    earlier = own_files(folder)
    outdated = set(filter(_GENERATED.fullmatch, earlier)) - current

    (folder / PLAN_FILE).unlink(missing_ok=True)
    for name in outdated:
        (folder / name).unlink(missing_ok=True)
    for subfolder in SUBFOLDERS:
        (folder / subfolder).mkdir(exist_ok=True)
    list_own_files(folder, earlier - outdated | current)
    for name in [*sorted(current - {PLAN_FILE}), PLAN_FILE]:
        (draft / name).replace(folder / name)
