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

SHORT_TABLE, SHORT_CELL = 15, 20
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
    """`charts` and `timelines` are by their headings. No table repeats a line of the `answer`."""

    title: str
    answer: Sequence[str]
    tables: Sequence[Table]
    charts: Mapping[str, Figure] = {}
    timelines: Mapping[str, Figure] = {}


def escape(text: str) -> str:
    return html.escape(printable(text))


def document(page: Page, command: str = "") -> str:
    """A whole file, which ends with the `command` that made it."""
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(page.title)}</title>\n</head>\n"
        f"<body>\n{fragment(page, command)}\n</body>\n</html>\n"
    )


def fragment(page: Page, command: str = "") -> str:
    """The page as one element. Its style touches nothing around it, as in a notebook."""
    parts = "\n".join(_parts(page, command))
    return f'<div class="hetsim">\n<style>{STYLE}</style>\n{parts}\n</div>'


def _parts(page: Page, command: str) -> Iterator[str]:
    yield f"<h1>{escape(page.title)}</h1>"
    above = (line for table in page.tables for line in table.above if line.startswith(WARNING))
    answer = [*page.answer, *(line for line in dict.fromkeys(above) if line not in page.answer)]
    yield f'<div class="answer">{_paragraphs(answer)}</div>'
    tables = [_table(table, answer) for table in page.tables]
    # The first table is the answer in detail, unless it would push the charts out of sight.
    first = int(bool(tables) and len(page.tables[0].rows) <= SHORT_TABLE)
    yield from tables[:first]
    yield from _figures(page.charts)
    yield from ["<h2>Details</h2>", *tables[first:]] if tables[first:] else ()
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


def _table(table: Table, said: Sequence[str]) -> str:
    kinds = [
        ' class="number"'
        if column in table.right
        else ' class="short"' * all(len(cells[index]) <= SHORT_CELL for cells in table.rows)
        for index, column in enumerate(table.columns)
    ]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{k}>{escape(cell)}</{tag}>' for k, cell in pairs)}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    grid = f"<table><thead>{row('th', table.columns)}</thead><tbody>\n{body}</tbody></table>"
    above = [line for line in table.above if line not in said]
    below = [line for line in table.below if line not in said and not line.startswith(NOTE)]
    return (
        f"<section>{_paragraphs(above)}"
        + f'<div class="wide">{grid}</div>' * bool(body)
        + f'<div class="small">{_paragraphs(below)}</div></section>'
    )


def _figures(figures: Mapping[str, Figure]) -> Iterator[str]:
    for heading, figure in figures.items():
        yield f'<h2>{escape(heading)}</h2>\n<div class="wide">{_svg(figure, heading)}</div>'


def _svg(figure: Figure, label: str) -> str:
    """Text stays text, to be searched and copied. The same figure gives the same bytes."""
    for shapes in (each for axes in figure.axes for each in axes.collections):
        if max(len(shapes.get_paths()), np.size(shapes.get_offsets()) // 2) > MOST_SHAPES:
            shapes.set_rasterized(True)
    out = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": label}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", dpi=200, metadata=unsigned)
    head, _, body = out.getvalue().partition("<svg ")[2].partition(">")
    box = re.search('viewBox="[^"]*"', head)
    assert box is not None
    # Every figure has groups of the same names, and a style that would reach the whole page.
    body = re.sub(r'(?<=<g) id="[^"]*"|<style[^<]*</style>', "", body)
    size = f"max-width: {1.15 * figure.get_figwidth():.1f}in; stroke-linejoin: round"
    return f'<svg {box[0]} role="img" aria-label="{escape(label)}" style="{size}">{body}'
