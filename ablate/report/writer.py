"""Writing a report folder, so that no interruption leaves one that can be misread."""

import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ablate.analysis.effects import effects_frame
from ablate.analysis.results.folder import PLAN_FILE, write_folder
from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis, analyse
from ablate.logs.delimited import csv_text, write_csv
from ablate.report.contents import compose
from ablate.report.document import Document, Passage, Picture, Table
from ablate.report.drawing.sheet import lay_out
from ablate.report.formats import latex, latex_text, markdown, webpage
from ablate.runs.locks import file_lock

SUBFOLDERS = ("tables", "figures")
MANIFEST = ".generated"  # the tables and figures that a later report may delete
_GENERATED = re.compile(r"(tables|figures)/[\w-]+\.(csv|md|txt|tex|pdf|png)")


def write_report(results: Results, folder: Path) -> None:
    """Write the pages, tables, figures and tidy data, in place of any earlier report's."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / ".draft"
    with file_lock(folder / ".lock"):  # two sweeps of one study may end together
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
    exports = dict(_table_files(document))
    with ThreadPoolExecutor(1) as aside:  # Compressing a PNG leaves Python free for the rest.
        bitmaps = {}
        for picture in document.blocks(Picture):
            canvas = lay_out(picture.chart)
            bitmaps[f"figures/{picture.name}.png"] = aside.submit(canvas.png)
            exports[f"figures/{picture.name}.pdf"] = canvas.pdf()
        write_folder(analysis.results, draft)
        write_csv(effects_frame(analysis.effects), draft / "effects.csv")
        pages = {
            "report.html": webpage.page(document, analysis, exports).encode(),
            "report.md": markdown.page(document).encode(),
        }
    files = exports | pages | {name: bitmap.result() for name, bitmap in bitmaps.items()}
    for name, content in files.items():
        (draft / name).write_bytes(content)


def _table_files(document: Document) -> Iterator[tuple[str, bytes]]:
    for table in document.blocks(Table):
        yield f"tables/{table.name}.csv", csv_text(table.data).encode()
        yield f"tables/{table.name}.md", markdown.table(table).encode()
        yield f"tables/{table.name}.tex", latex.table(table).encode()
    for passage in document.blocks(Passage):
        yield f"tables/{passage.name}.txt", f"{passage.text}\n".encode()
        yield f"tables/{passage.name}.tex", f"{latex_text.escape(passage.text)}\n".encode()


def _publish(draft: Path, folder: Path) -> None:
    manifest = folder / MANIFEST
    earlier = manifest.read_text(encoding="utf-8").split() if manifest.exists() else []
    current = sorted(path.relative_to(draft).as_posix() for path in draft.glob("*/*"))
    data = [path.name for path in draft.glob("*.*") if path.name != PLAN_FILE]
    (draft / MANIFEST).write_text("".join(f"{name}\n" for name in current), encoding="utf-8")

    (folder / PLAN_FILE).unlink(missing_ok=True)
    for name in set(filter(_GENERATED.fullmatch, earlier)) - set(current):
        (folder / name).unlink(missing_ok=True)
    for subfolder in SUBFOLDERS:
        (folder / subfolder).mkdir(exist_ok=True)
    # The manifest goes before the files that it lists, so that a kill can orphan none of them.
    for name in [MANIFEST, *current, *data, PLAN_FILE]:
        (draft / name).replace(folder / name)
