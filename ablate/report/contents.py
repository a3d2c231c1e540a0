"""Put a report together: its sections, and the tables, figures and prose of each."""

from collections.abc import Iterator
from dataclasses import replace

from ablate.analysis.study import Analysis
from ablate.config.plan import ProbeDisplay
from ablate.report.code import code_blocks
from ablate.report.document import (
    Block,
    Chapter,
    Code,
    Document,
    Heading,
    Picture,
    Table,
    file_name,
)
from ablate.report.figures.axes import looks
from ablate.report.figures.curves import median_pictures, solved_pictures
from ablate.report.figures.results import (
    curve_picture,
    final_value_pictures,
    forest_pictures,
    strip_picture,
)
from ablate.report.figures.seeds import seed_pictures
from ablate.report.prose import alerts, answer, caveats, claims, provenance
from ablate.report.prose.opening import lists, notices
from ablate.report.sizes import size_blocks
from ablate.report.tables import effects as effect_tables
from ablate.report.tables import results as result_tables
from ablate.report.tables import setup
from ablate.report.tuning import tuning_blocks
from ablate.report.wording import names
from ablate.report.wording.phrases import sentences
from ablate.report.wording.protocol import scope, unfinished


def compose(analysis: Analysis) -> Document:
    """Return the whole report of a study, ready for any format to write."""
    plan = analysis.plan
    return Document(
        f"{plan.name}: {plan.study}" if plan.name != plan.study else plan.name,
        alerts.alerts(analysis),
        plan.description,
        scope(analysis),
        notices(analysis),
        [
            _marked(section, unfinished(analysis))
            for section in _sections(analysis)
            if section.blocks
        ],
        {names.variant(plan, variant): look.colour for variant, look in looks(plan).items()},
    )


def _marked(section: Chapter, warning: str) -> Chapter:
    """Open each caption of results with `warning`, since a table is pasted without its page."""

    def marked(table: Table) -> Table:
        note = table.note if warning in table.note else sentences(warning, table.note)
        return replace(table, note=note, in_paper=table.in_paper and marked(table.in_paper))

    if section.title == "Setup":
        return section
    return section._replace(
        blocks=[marked(b) if isinstance(b, Table) else b for b in section.blocks]
    )


def _sections(analysis: Analysis) -> Iterator[Chapter]:
    yield Chapter("Answer", [*_answer(analysis)])
    yield Chapter("Results", [*result_tables.headline_tables(analysis)])
    yield Chapter("Sizes", [*size_blocks(analysis)])
    reading = filter(None, [" ".join(caveats.descriptions(analysis.plan))])
    yield Chapter("Setup", [*setup.setup_tables(analysis), *reading, setup.method(analysis)])
    medians, seeds = [*median_pictures(analysis)], [*seed_pictures(analysis)]
    finals = [*final_value_pictures(analysis)]
    if not medians:  # Until a run finishes, the seeds so far are all that there is to see.
        medians, seeds = seeds, []
    yield Chapter("Curves" if medians else "Seeds", [*medians, *finals])
    for title, summary, blocks in _folded(analysis, seeds):
        yield Chapter(title, blocks, is_folded=True, summary=summary)


def _answer(analysis: Analysis) -> Iterator[Block]:
    yield answer.grid(analysis) or "No two variants can be compared."
    yield from lists(analysis)


def _folded(analysis: Analysis, seeds: list[Picture]) -> Iterator[tuple[str, str, list[Block]]]:
    yield "Authors' notes", "", [*_notes(analysis)]
    stale = int(analysis.results.runs["stale"].sum())
    yield "Code", "each change's commits and diff", [*code_blocks(analysis.plan, stale)]
    yield "Tuning", "what each variant tried and chose", [*tuning_blocks(analysis)]
    yield "Claims", "each with its evidence", [*claims.claim_tables(analysis)]
    yield "Effects", "every comparison, with its interval and test", [*_effects(analysis)]
    yield "Every seed", "each run's curve", [*seeds]
    solved: list[Block] = [*solved_pictures(analysis), *result_tables.solve_rate_tables(analysis)]
    yield "Solved", "rates and medians", solved
    others: list[Block] = [
        *result_tables.published_tables(analysis),
        *result_tables.published_parts_tables(analysis),
    ]
    yield "Published figures", "beside ours", others
    yield "Measurements", "what the probes found", [*_measurements(analysis)]
    rechecked = effect_tables.robustness_tables(analysis)
    conditional = effect_tables.conditional_tables(analysis)
    yield "Robustness", "the effects under other conditions", [*rechecked, *conditional]
    exceptions = [*provenance.exception_tables(analysis), *provenance.last_lines(analysis)]
    yield "Exceptions", "each with its reason", exceptions
    yield "Cost and reproduction", "", [*_reproduction(analysis)]


def _effects(analysis: Analysis) -> Iterator[Block]:
    if effects := effect_tables.headline_effects(analysis):
        yield effect_tables.reading_guide(analysis.plan, effects)
        yield from forest_pictures(analysis)
        yield effect_tables.effect_table(analysis)
        yield from effect_tables.overall_tables(analysis)
        yield from setup.equal_time_tables(analysis)


def _notes(analysis: Analysis) -> Iterator[Block]:
    for heading, text in analysis.plan.notes.items():
        yield Heading(heading)
        yield from filter(str.strip, text.splitlines())


def _measurements(analysis: Analysis) -> Iterator[Block]:
    plan, probes = analysis.plan, dict(iter(analysis.measurements.groupby("probe")))
    for probe in dict.fromkeys([*plan.probes, *map(str, probes)]):
        if (rows := probes.get(probe)) is None:
            continue
        display = plan.probes.get(probe, ProbeDisplay())
        display = display.model_copy(update={"title": display.title or probe})
        yield Heading(display.title)
        if display.about:
            yield display.about
        if len(numbers := rows[rows["x"].isna()]):
            yield strip_picture(plan, file_name("measurements", probe), display, numbers)
            yield result_tables.measurement_table(analysis, probe, display.title, numbers)
        if len(curves := rows[rows["x"].notna()]):
            yield curve_picture(plan, file_name("probe", probe), display, curves)


def _reproduction(analysis: Analysis) -> Iterator[Block]:
    yield from setup.cost_tables(analysis)
    yield from setup.versions(analysis)
    if analysis.plan.command:
        yield "To repeat the study:"
        yield Code(analysis.plan.command)
