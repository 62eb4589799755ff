"""One page of HTML that needs no other file, no network and no script."""

import html
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from msgspec import Struct

from hetsim.report.tables import NOTE, WARNING, Table, printable

SHORT_TABLE = 15
"""A first table of at most this many rows is shown before the charts."""
SHORT_CELL = 20
"""A column whose cells have at most this many characters is never wrapped."""
MOST_SHAPES = 500
"""A collection of more shapes than this is drawn as pixels, to keep the page small."""
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
STYLE = """
.hetsim { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
  max-width: 1100px; margin: 0 auto; padding: 1em 1.2em 2em; overflow-wrap: break-word }
.hetsim h1 { font-size: 1.5em; line-height: 1.25; margin: .5em 0 }
.hetsim h2 { font-size: 1.15em; margin: 1.8em 0 .6em; border-bottom: 1px solid #d5dae0 }
.hetsim p { margin: .35em 0; white-space: pre-wrap }
.hetsim .answer { background: #eef5fa; border-left: 4px solid #0072b2; padding: .6em 1em }
.hetsim .answer p:first-child { font-size: 1.15em; font-weight: 600 }
.hetsim section { margin: 1.3em 0 }
.hetsim .wide { overflow-x: auto; margin: .6em 0 }
.hetsim svg { display: block; width: 100%; min-width: 640px; height: auto }
.hetsim table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
.hetsim th, .hetsim td { padding: .25em .7em; text-align: left; vertical-align: top }
.hetsim th { border-bottom: 1.5px solid #57606a; vertical-align: bottom }
.hetsim tbody tr:nth-child(even) { background: #f4f6f8 }
.hetsim .number { text-align: right }
.hetsim td.number, .hetsim td.short { white-space: nowrap }
.hetsim .small { color: #57606a; font-size: .88em }
.hetsim pre { background: #f4f6f8; padding: .7em 1em; white-space: pre-wrap }
@media print { .hetsim .wide { overflow: visible } .hetsim svg { min-width: 0; max-height: 95vh } }
"""


class Page(Struct, frozen=True, kw_only=True):
    """What a page shows."""

    title: str
    answer: Sequence[str]  # the lines in the box at the top, which the tables then leave out
    tables: Sequence[Table]
    charts: Mapping[str, Figure] = {}  # by heading
    timelines: Mapping[str, Figure] = {}  # by heading; they follow the tables


def escape(text: str) -> str:
    return html.escape(printable(text))


def document(page: Page, command: str = "") -> str:
    """The page as an HTML file, which ends with the `command` that made it."""
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(page.title)}</title>\n</head>\n"
        f"<body>\n{fragment(page, command)}\n</body>\n</html>\n"
    )


def fragment(page: Page, command: str = "") -> str:
    """The page as one element for a notebook. Its style affects nothing around it."""
    parts = "\n".join(_parts(page, command))
    return f'<div class="hetsim">\n<style>{STYLE}</style>\n{parts}\n</div>'


def _parts(page: Page, command: str) -> Iterator[str]:
    yield f"<h1>{escape(page.title)}</h1>"
    above = (line for table in page.tables for line in table.above if line.startswith(WARNING))
    answer = [*page.answer, *(line for line in dict.fromkeys(above) if line not in page.answer)]
    yield f'<div class="answer">{_paragraphs(answer)}</div>'
    tables = [_table(table, answer) for table in page.tables]
    # The first table is the answer in detail, unless it would push the charts out of sight.
    first = 1 if tables and len(page.tables[0].rows) <= SHORT_TABLE else 0
    yield from tables[:first]
    yield from _figures(page.charts)
    if tables[first:]:
        yield "<h2>Details</h2>"
        yield from tables[first:]
    yield from _figures(page.timelines)
    below = dict.fromkeys(line for table in page.tables for line in table.below)
    if notes := [line.removeprefix(NOTE) for line in below if line.startswith(NOTE)]:
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        yield f"<h2>Assumptions</h2>\n<ul>{items}</ul>"
    if command:
        yield f"<h2>Made by</h2>\n<pre>{escape(command)}</pre>"
        yield f'<p class="small">hetsim {metadata.version("hetsim")}</p>'


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines if line)


def _column_class(table: Table, index: int) -> str:
    if table.columns[index] in table.right:
        return ' class="number"'
    is_short = all(len(cells[index]) <= SHORT_CELL for cells in table.rows)
    return ' class="short"' if is_short else ""


def _table(table: Table, already_shown: Sequence[str]) -> str:
    kinds = [_column_class(table, index) for index in range(len(table.columns))]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{k}>{escape(cell)}</{tag}>' for k, cell in pairs)}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    grid = f"<table><thead>{row('th', table.columns)}</thead><tbody>\n{body}</tbody></table>"
    above = [line for line in table.above if line not in already_shown]
    below = [
        line for line in table.below if line not in already_shown and not line.startswith(NOTE)
    ]
    return (
        f"<section>{_paragraphs(above)}"
        + (f'<div class="wide">{grid}</div>' if body else "")
        + f'<div class="small">{_paragraphs(below)}</div></section>'
    )


def _figures(figures: Mapping[str, Figure]) -> Iterator[str]:
    for heading, figure in figures.items():
        yield f'<h2>{escape(heading)}</h2>\n<div class="wide">{_svg(figure, heading)}</div>'


def _svg(figure: Figure, label: str) -> str:
    """The figure as inline SVG, with text that can be searched, and the same bytes every time."""
    for shapes in (each for axes in figure.axes for each in axes.collections):
        if max(len(shapes.get_paths()), np.size(shapes.get_offsets()) // 2) > MOST_SHAPES:
            shapes.set_rasterized(True)
    out = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": label}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", dpi=200, metadata=no_metadata)
    head, _, body = out.getvalue().partition("<svg ")[2].partition(">")
    box = re.search('viewBox="[^"]*"', head)
    assert box is not None
    # Remove the group ids, which repeat in every figure, and the style, which is page-wide.
    body = re.sub(r'(?<=<g) id="[^"]*"|<style[^<]*</style>', "", body)
    size = f"max-width: {1.15 * figure.get_figwidth():.1f}in; stroke-linejoin: round"
    return f'<svg {box[0]} role="img" aria-label="{escape(label)}" style="{size}">{body}'
