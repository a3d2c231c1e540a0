"""The report as one HTML file that needs nothing else."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from ablate.report.document import Document, Strong

TABLE_WIDTH = 132


def page(document: Document) -> str:
    environment = Environment(
        loader=PackageLoader("ablate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["strong"] = lambda cell: isinstance(cell, Strong)
    return environment.get_template("report.html").render(document=document, width=TABLE_WIDTH)
