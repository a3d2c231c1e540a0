"""What stands around the grid of verdicts, alike on the page, in a terminal and in a notebook."""

from ablate.analysis.study import Analysis
from ablate.report.document import Bullets, Statement
from ablate.report.prose import caveats, findings
from ablate.report.sizes import trend_bullets
from ablate.report.wording import commands, protocol, steps


def notices(analysis: Analysis) -> list[Statement]:
    """Return the banner of an unfinished study, with the command that goes on with it."""
    text = protocol.progress(analysis)
    return [Statement(text, command=commands.sweep(analysis))] if text else []


def lists(analysis: Analysis, *, with_notes: bool = True) -> list[Bullets]:
    """Return the lists that follow the grid, but none that is empty."""
    every = [
        trend_bullets(analysis),
        Bullets("Next steps", steps.next_steps(analysis)),
        Bullets("What could change it", caveats.caveats(analysis)),
        Bullets("From the authors' notes", [*caveats.authors_notes(analysis.plan)] * with_notes),
        Bullets("Also found", findings.findings(analysis)),
    ]
    return [bullets for bullets in every if bullets.statements]
