"""Everything that a command prints or writes about its result.

Results go to stdout, and to the files that `--plot`, `--html` and `--timeline` name. Progress and
messages go to stderr.
"""

import json
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from hetsim.cli.options import Formats
from hetsim.cli.terminal import as_shown, columns_of, table_text, wrapped
from hetsim.core.files import write_file
from hetsim.core.progress import Progress
from hetsim.report.tables import WARNING, Table, csv_text, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetsim.core.timeline import Timeline

T = TypeVar("T")

SILENT_SECONDS = 2.0
"""A command that has printed nothing for this long says that it is working."""
REPEAT_SECONDS = 2.0
"""When stderr is not a terminal, a stage is repeated with its percentage at most this often."""
QUIET_SECONDS = 4.0
"""Progress is shown again this often even if it has not moved, as during one long kernel."""

stage_listeners: list[Callable[[str], None]] = []
"""Each is called with the name of the current stage whenever progress is shown."""

_TO_DICT = methodcaller("to_dict")


class Streamed(Struct, frozen=True):
    """JSON or CSV that is printed piece by piece, because the whole would take too much memory."""

    parts: Iterable[str]


def emit(
    result: T,
    formats: Formats,
    *,
    tables: Callable[[T], Table | Iterable[Table]],
    records: Callable[[T], Iterable[Mapping[str, Any]] | Streamed] = lambda _: (),
    data: Callable[[T], Any] = _TO_DICT,
    csv_notes: Iterable[str] = (),
    timelines: "Callable[[T], Mapping[str, Timeline]] | None" = None,
    figure: "Callable[[T], Figure] | None" = None,
) -> None:
    """Print `result`, and write the files that `formats` ask for.

    Each function gives the result in one form, and is called only if that form is wanted: `tables`
    for the terminal, `records` for the rows of `--csv`, `data` for `--json`, `timelines` for
    `--timeline` and `figure` for `--plot`.

    CSV has no place for remarks, so `csv_notes` and the warnings above the tables go to stderr.
    No tables are built for a streamed CSV, whose warnings must be among the `csv_notes`.
    """

    def all_tables() -> Iterable[Table]:
        made = tables(result)
        return [made] if isinstance(made, Table) else made

    if formats.get("as_json"):
        value = data(result)
        is_text = isinstance(value, Streamed)
        print_json(value.parts if is_text else [json.dumps(value, indent=2) + "\n"])
    elif formats.get("as_csv"):
        rows = records(result)
        if isinstance(rows, Streamed):
            _to_stdout(rows.parts)
        else:
            _to_stdout([csv_text(rows)])
            for line in (line for table in all_tables() for line in table.above):
                if line.startswith(WARNING):
                    warn(line)
        for note in csv_notes:
            warn(note)
    else:
        for index, table in enumerate(all_tables()):
            if index:
                _to_stdout(["\n"])
            print_table(table, formats.get("explain", False))

    if timelines and "timeline" in formats:
        from hetsim.report.perfetto import write_timelines

        write_timelines(formats["timeline"], timelines(result))
    if figure and "plot" in formats:
        from hetsim.report.plots import save

        save(figure(result), formats["plot"])
    if "html" in formats:
        from hetsim.report.page import document
        from hetsim.report.pages import page_of

        text = document(page_of(result), shlex.join(["hetsim", *sys.argv[1:]]))
        write_file(formats["html"], text.encode(errors="replace"))


class _Waiting:
    """The line that a command shows if it is slow to report any progress, as in a long import.

    Its thread acts once and ends, so it disturbs no timing. On a terminal, the line is erased
    before anything else is printed.
    """

    LINE = "hetsim: working..."

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None
        self._eraser = ""
        self._unshown = threading.Lock()

    def start(self) -> None:
        self._timer = threading.Timer(SILENT_SECONDS, self.show)
        self._timer.daemon = True
        self._timer.start()

    def show(self) -> None:
        """Show the line now, unless it has been shown or is not wanted."""
        if not (self._timer and self._unshown.acquire(blocking=False)):
            return
        if sys.stderr.isatty():
            self._eraser = f"\r{' ' * len(self.LINE)}\r"
        _to_stderr(self.LINE if self._eraser else f"{self.LINE}\n")

    def stop(self) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            timer.join()
            _to_stderr(self._eraser)


waiting = _Waiting()


def _to_stderr(text: str) -> None:
    """Write to stderr. If that is closed or full, the work goes on without the message."""
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _to_stdout(parts: Iterable[str]) -> None:
    waiting.stop()
    sys.stdout.writelines(parts)
    sys.stdout.flush()  # the answer can be read while plots and pages are drawn


def print_table(table: Table, all_notes: bool = False) -> None:
    _to_stdout([table_text(table, all_notes)])


def print_json(parts: Iterable[str]) -> None:
    """JSON is printed as ASCII, so that it is valid in any encoding."""

    def escaped(part: str) -> str:
        return re.sub("[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], part)

    _to_stdout(part if part.isascii() else escaped(part) for part in parts)


def warn(message: str) -> None:
    """Print a message. If it ends with a command to type, that stays on one line for copying."""
    waiting.stop()
    width = columns_of(sys.stderr) if sys.stderr.isatty() else sys.maxsize  # logs are not wrapped
    lines = []
    for line in f"hetsim: {message}".split("\n"):
        shown = as_shown(line, sys.stderr)
        prose, *command = re.split(r"(?<=\w:)(?<!^hetsim:) (?=hetsim |pip )", shown, maxsplit=1)
        if len(shown) <= width:
            lines.append(shown)
        else:
            lines += [*wrapped(prose, width, "  ", whole_words=True), *(f"  {c}" for c in command)]
    _to_stderr("\n".join(lines) + "\n")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Give a function that shows progress, for the duration of the `with` block.

    A terminal gets a bar. A file or a pipe gets a line for each stage, and for each tenth of a long
    stage. Progress is drawn when it is reported, and otherwise only every `QUIET_SECONDS`, because
    a thread that drew it more often would disturb the timings.
    """
    with ExitStack() as stack:
        draw: Progress | None = None
        latest = "", 0.0

        def show(stage: str, fraction: float) -> None:
            nonlocal draw, latest
            for listener in stage_listeners:
                listener(stage)
            latest = stage, fraction
            if draw is None:
                waiting.stop()
                started = draw = stack.enter_context(_bar()) if sys.stderr.isatty() else _lines()
                stack.enter_context(_every(QUIET_SECONDS, lambda: started(*latest)))
            draw(stage, fraction)

        yield show


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` periodically from another thread, until the `with` block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _lines() -> Progress:
    """Progress as lines of a log."""
    tenths: dict[str, int] = {}  # by stage, the tenth that was last printed
    printed = time.monotonic()

    def draw(stage: str, fraction: float) -> None:
        nonlocal printed
        moved = int(10 * fraction) != tenths.get(stage)
        if stage not in tenths:
            warn(f"{stage}...")
        elif time.monotonic() - printed >= (REPEAT_SECONDS if moved else QUIET_SECONDS):
            warn(f"{stage}... {min(fraction, 1):.0%}")
        else:
            return
        tenths[stage], printed = int(10 * fraction), time.monotonic()

    return draw


@contextmanager
def _bar() -> Iterator[Progress]:
    """Progress as a bar that disappears at the end."""
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda stage, fraction: bar.update(
            task, description=printable(stage), completed=min(fraction, 0.999), refresh=True
        )
