"""The report as one HTML file that needs nothing else."""

import hashlib
import math
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ablate.analysis.study import Analysis
from ablate.report.document import MOST_ACROSS, Answer, Document, Ruling, Strong, run_anchor
from ablate.report.figures.axes import COLOURS
from ablate.report.formats.layouts import layouts
from ablate.report.formats.runs import RunList, list_runs, tally
from ablate.report.prose.alerts import alerts
from ablate.report.prose.answer import in_sentences
from ablate.report.prose.opening import lists, notices
from ablate.report.tables.results import headline_tables
from ablate.report.wording import names
from ablate.report.wording.protocol import troubles

MOST_ANSWER_COLUMNS = 10  # in one piece of the grid


def page(
    document: Document, analysis: Analysis, exports: Mapping[str, bytes], svgs: Mapping[str, str]
) -> str:
    """Return report.html.

    `exports` has the files of tables and figures by path, which the page offers for download.
    `svgs` has the figures by name.
    """
    runs = list_runs(analysis)
    script = (files("ablate.report") / "templates" / "report.js").read_text("utf-8")
    return render(
        "report.html",
        document=document,
        variant_name=cache(partial(names.variant, analysis.plan)),
        task_name=cache(partial(names.task, analysis.plan)),
        exports=exports,
        runs=runs,
        scope=_linked(document.scope, troubles(analysis), runs),
        layouts=layouts,
        anchor=run_anchor,
        tally=tally,
        as_grid=_as_grid,
        svgs=svgs,
        palette=COLOURS,
        script=Markup(script),
        script_hash=hashlib.sha256(script.encode()).digest(),
    )


def _linked(text: str, phrases: Mapping[str, str], runs: RunList) -> Markup:
    """Return `text` as HTML, in which the phrase for each state of runs leads to those runs."""
    html = escape(text)
    for state, phrase in phrases.items():
        first, *others = (run for run in runs.faulty if run.state == state)
        link = Markup('<a href="#{}">{}</a>').format(
            "faults" if others else run_anchor(first.key), phrase
        )
        html = html.replace(phrase, link, 1)
    return html


def fragment(analysis: Analysis) -> str:
    """Return a study's verdicts and main tables as HTML, for a notebook to show in its style."""
    warnings = [
        *(alert.headline for alert in alerts(analysis)),
        *(n.text for n in notices(analysis)),
    ]
    return render(
        "fragment.html",
        warnings=warnings,
        answers=in_sentences(analysis),
        lists=lists(analysis, with_notes=False),
        tables=headline_tables(analysis),
    )


def _as_grid(answer: Answer) -> dict[str, Any]:
    rows, columns, cells = answer.laid_out()
    is_crowded = len(columns) > MOST_ACROSS or len(rows) > 2 * MOST_ACROSS
    across = math.ceil(len(columns) / math.ceil(len(columns) / MOST_ANSWER_COLUMNS))
    pieces = [
        (
            columns[start:][:across],
            list(zip(rows, (line[start:][:across] for line in cells), strict=True)),
        )
        for start in range(0, len(columns), across)
    ]
    return {"pieces": pieces, "is_crowded": is_crowded}


def render(template: str, **values: object) -> str:
    """Return one of the HTML templates filled in with `values`, whose text is escaped."""
    environment = Environment(
        loader=PackageLoader("ablate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: Markup(b64encode(data).decode())
    environment.filters["kind"] = lambda block: type(block).__name__
    # This lets a narrow column break `repeat_copy` between its words.
    environment.filters["breakable"] = lambda name: Markup("<wbr>").join(
        re.split("(?<=[_/=])", name)
    )
    environment.tests["strong"] = lambda cell: isinstance(cell, Strong)
    environment.tests["ruling"] = lambda cell: isinstance(cell, Ruling)
    return environment.get_template(template).render(values)
