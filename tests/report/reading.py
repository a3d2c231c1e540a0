"""Read a written report back as its reader does, with none of the code that words it."""

import re
from html.parser import HTMLParser
from typing import NamedTuple
from xml.etree.ElementTree import TreeBuilder

NUMBER = r"[-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?"
BLANK = "\N{EN DASH}"


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        if tag not in ("meta", "wbr"):
            self.builder.start(tag, {name: value or "" for name, value in attributes})

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def text(element):
    return "" if element is None else " ".join("".join(element.itertext()).split())


def numbers(words):
    return [float(each.replace(",", "")) for each in re.findall(NUMBER, words)]


class ReadTable(NamedTuple):
    rows: dict  # by a row's name and its group of columns: the cells by their labels
    caption: str

    @property
    def labels(self):
        return {label for cells in self.rows.values() for label in cells}


class Page:
    def __init__(self, path):
        (tree := _Tree()).feed(path.read_text("utf-8"))
        self.root = tree.builder.close()

    def find(self, name, within=None):
        every = (self.root if within is None else within).iter()
        return [each for each in every if name in each.get("class", "").split()]

    @property
    def commands(self):
        """Every command that the page offers to copy."""
        shown = ("".join(box.find("pre").itertext()) for box in self.find("copyable"))
        return list(dict.fromkeys(each for each in shown if each.startswith(("ablate ", "git "))))

    @property
    def answers(self):
        """The grid's cells, by the row's name and the column's."""
        return {
            (row.find("th").text, cell.get("data-column").split(",")[0]): cell
            for grid in self.find("answer")
            for row in grid.iterfind(".//tbody/tr")
            for cell in row.iterfind("td")
        }

    def list_under(self, heading):
        lists = (each for each in self.find("findings") if text(each.find("h3")) == heading)
        return [item for each in lists for item in each.iter("li")]

    @property
    def tables(self):
        found = {}
        for figure in self.find("table"):
            rows = {}
            for piece in self.find("scroll", figure):
                if "only-wide" in piece.get("class"):  # The narrow pieces have the same cells.
                    continue
                labels = [*map(text, piece.iterfind(".//thead/tr/th"))]
                for row in piece.iterfind(".//tbody/tr"):
                    name, *cells = map(text, row)
                    own = rows.setdefault((name, text(piece.find(".//caption"))), {})
                    own |= dict(zip(labels[1:], cells, strict=True))
            name = figure.get("id").removeprefix("table-")
            found[name] = ReadTable(rows, text(figure.find("figcaption")))
        return found
