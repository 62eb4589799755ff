"""Printing. Data goes to stdout; progress and messages go to stderr."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from hetsim.cli.table_text import table_text
from hetsim.cli.terminal import as_shown, columns_of, wrapped
from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.report.tables import WARNING, Table, csv_text, printable

SILENT_SECONDS = 1.0
"""A command that has said nothing for this long says that it is working."""
REPEAT_SECONDS = 2.0
"""Off a terminal, a stage is repeated with its percentage at most this often."""
QUIET_SECONDS = 4.0
"""Progress is shown again this often even if it has not moved, as during one long kernel."""

stage_listeners: list[Callable[[str], None]] = []
"""Each hears what is being done, whenever progress is shown."""

explaining = ContextVar("explaining", default=False)
"""Whether the command was given `--explain`."""


class _Waiting:
    """The line that a command shows if it is slow to report any progress, as in a long import.

    Its thread acts once and ends, so it disturbs no timing. On a terminal the line is erased.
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
    """A message that nobody can receive must not end the work."""
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _to_stdout(parts: Iterable[str]) -> None:
    waiting.stop()
    sys.stdout.writelines(parts)
    sys.stdout.flush()  # the answer can be read while plots and pages are drawn


def print_table(table: Table) -> None:
    _to_stdout([table_text(table, explaining.get())])


def print_json(parts: Iterable[str]) -> None:
    """JSON is printed as ASCII, so that it is valid in any encoding."""

    def escaped(part: str) -> str:
        return re.sub("[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], part)

    _to_stdout(part if part.isascii() else escaped(part) for part in parts)


def one_form(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("choose one of --json and --csv")


def print_csv(parts: Iterable[str]) -> None:
    _to_stdout(parts)


def warn_beside_csv(lines: Iterable[str]) -> None:
    """CSV has no place for the warnings among a table's lines, so they go to stderr."""
    for line in lines:
        if line.startswith(WARNING):
            warn(line)


def emit(
    as_json: bool,
    as_csv: bool,
    table: Callable[[], Table],
    data: Callable[[], Any],
    records: Callable[[], Iterable[Mapping[str, Any]]],
) -> None:
    """Print a result in the form that the options ask for."""
    one_form(as_json, as_csv)
    if as_json:
        print_json([json.dumps(data(), indent=2) + "\n"])
    elif as_csv:
        print_csv([csv_text(records())])
        warn_beside_csv(table().above)
    else:
        print_table(table())


def warn(message: str) -> None:
    """Print a message. A command at its end is never wrapped, so that it can be copied."""
    waiting.stop()
    room = columns_of(sys.stderr) if sys.stderr.isatty() else sys.maxsize  # a log keeps one line
    lines = []
    for line in f"hetsim: {message}".split("\n"):
        shown = as_shown(line, sys.stderr)
        prose, *command = re.split(r"(?<=\w:)(?<!^hetsim:) (?=hetsim |pip )", shown, maxsplit=1)
        if len(shown) <= room:
            lines.append(shown)
        else:
            lines += [*wrapped(prose, room, "  ", whole_words=True), *(f"  {c}" for c in command)]
    _to_stderr("\n".join(lines) + "\n")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and otherwise a line for each stage and for each tenth of a long one.

    It is drawn when told of progress, and once in `QUIET_SECONDS` besides. A thread that
    drew it more often would disturb the timings.
    """
    with ExitStack() as stack:
        draw: Progress | None = None
        latest = "", 0.0

        def show(doing: str, done: float) -> None:
            nonlocal draw, latest
            for listener in stage_listeners:
                listener(doing)
            latest = doing, done
            if draw is None:
                waiting.stop()
                started = draw = stack.enter_context(_bar()) if sys.stderr.isatty() else _lines()
                stack.enter_context(_every(QUIET_SECONDS, lambda: started(*latest)))
            draw(doing, done)

        yield show


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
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
    tenths, printed = dict[str, int](), time.monotonic()

    def draw(doing: str, done: float) -> None:
        nonlocal printed
        moved = int(10 * done) != tenths.get(doing)
        if doing not in tenths:
            warn(f"{doing}...")
        elif time.monotonic() - printed >= (REPEAT_SECONDS if moved else QUIET_SECONDS):
            warn(f"{doing}... {min(done, 1):.0%}")
        else:
            return
        tenths[doing], printed = int(10 * done), time.monotonic()

    return draw


@contextmanager
def _bar() -> Iterator[Progress]:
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
        yield lambda doing, done: bar.update(
            task, description=printable(doing), completed=min(done, 0.999), refresh=True
        )
