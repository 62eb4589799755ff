"""Keeps a command's output from destroying a file.

An output may replace only an earlier file of its own kind, and never one of the command's inputs.
The kinds of file that hetsim writes are listed at the end, each with a test that recognises it.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import msgspec

from hetsim.core.errors import InputError, NewerFormatError
from hetsim.core.files import (
    check_format,
    input_is_output,
    is_file,
    is_stream,
    pending_outputs,
    read_bytes,
    read_toml,
    same_file,
)

HEAD_BYTES = 4096
"""How much of the start of a file is read to recognise its kind."""

T = TypeVar("T")
P = ParamSpec("P")


class FileKind(msgspec.Struct, frozen=True):
    """A kind of file that hetsim writes."""

    name: str  # as a message says it, such as "a saved subset"
    recognises: Callable[[Path], bool]  # whether an existing file is of this kind
    suffixes: tuple[str, ...] = ()  # if any, the file's name must end in one of these
    updated: bool = False  # the command reads its earlier output, to keep parts of it


Output = tuple[str | Path | None, FileKind | None]
"""A path, if the user gave one, and what will be written there, if the caller knows."""


@contextmanager
def protecting_inputs(outputs: Iterable[Output], arguments: Iterable[object]) -> Iterator[None]:
    """Refuse outputs that would destroy a file, before the work inside the block starts.

    An output may replace only an empty file or an earlier file of its own kind. It may not be the
    file of another output or of one of the `arguments`, under any name. Inside the block,
    `read_text` refuses it too. That covers inputs that other files name, as `extends` does.
    """
    given = [(Path(path), kind) for path, kind in outputs if path and not is_stream(Path(path))]
    inputs = list(paths_among(arguments)) if given else []
    for index, (path, kind) in enumerate(given):
        if any(same_file(path, other) for other, _ in given[:index]):
            raise InputError(f"{path} is named for two outputs; give each a file of its own")
        if is_file(path) and any(same_file(path, other) for other in inputs):
            raise input_is_output(path)
        if kind:
            check_output(path, kind)
    unread = (path for path, kind in given if kind and not kind.updated and is_file(path))
    token = pending_outputs.set((*pending_outputs.get(), *unread))
    try:
        yield
    finally:
        pending_outputs.reset(token)


def writes(
    kind: FileKind | Callable[[Mapping[str, Any]], FileKind],
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Run a function under `protecting_inputs`. Its argument `output` names a file of this `kind`.

    All its other arguments count as inputs. `kind` may be a function of the arguments by name.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def protected(*args: P.args, **kwargs: P.kwargs) -> T:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            output = given.pop("output", None), kind if isinstance(kind, FileKind) else kind(given)
            with protecting_inputs([output], given.values()):
                return function(*args, **kwargs)

        return protected

    return decorate


def check_output(path: Path, kind: FileKind) -> None:
    """Raise `InputError` unless a file of this `kind` can be written to `path` without loss."""
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        endings = " or ".join(kind.suffixes)
        raise InputError(f"{path}: {kind.name}'s name must end in {endings}")
    if os.path.isdir(path):  # noqa: PTH112 (see `files.is_file`)
        raise InputError(f"{path}: cannot be written: it is a folder; name a file")
    if not is_file(path) or not path.stat().st_size:
        return
    token = pending_outputs.set(())
    try:
        if kind.recognises(path):
            return
    except NewerFormatError as error:
        problem = str(error).removeprefix(f"{path}: ")
        raise NewerFormatError(f"{path}: {problem}, or choose another file") from None
    except (InputError, OSError, ValueError, RecursionError):
        pass  # a file that cannot be read as this kind is not of this kind
    finally:
        pending_outputs.reset(token)
    raise InputError(
        f"{path} exists and is not {kind.name}, so it is left alone; "
        "choose another file for the output, or delete that one first"
    )


def paths_among(arguments: Iterable[object]) -> Iterator[Path]:
    """Every argument, or item of a list, that could name a file."""
    for argument in arguments:
        if isinstance(argument, str | Path):
            yield Path(argument)
        elif isinstance(argument, list | tuple):
            yield from paths_among(argument)


def _starts_like(pattern: bytes, path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(pattern, file.read(HEAD_BYTES), re.DOTALL) is not None


def _is_json_with(key: str, path: Path) -> bool:
    """Whether it is one of hetsim's JSON files, with this key at its top level."""
    if not _starts_like(rb"\s*\{|\x1f\x8b", path):
        return False
    top = msgspec.json.decode(read_bytes(path), type=dict[str, msgspec.Raw])
    check_format(msgspec.json.decode(top.get("format", b"null")))
    return key in top


def _is_system(path: Path) -> bool:
    """Workloads and studies are TOML with a `format` too, but each has a key that no system has."""
    return not {"buffers", "steps", "workloads"} & read_toml(path).keys()


SYSTEM = FileKind("a system file", _is_system)
CALIBRATION = FileKind("a system file", _is_system, suffixes=(".toml",), updated=True)
MEASUREMENTS = FileKind("a record of measurements", partial(_is_json_with, "instances"))
SAMPLES = FileKind("a file of calibration samples", partial(_is_json_with, "series"))
FEATURES = FileKind("a file of kernel features", partial(_is_json_with, "steps"))
RECORDING = FileKind("a trace that hetsim recorded", partial(_is_json_with, "activities"))
SUBSET = FileKind("a saved subset", partial(_is_json_with, "clusters"), suffixes=(".json",))
CLASSIFIERS = FileKind("a file of saved classifiers", partial(_is_json_with, "learners"))
PAIRS = FileKind(
    "a table of pairs that hetsim measured",
    partial(_starts_like, rb"[^\n]*,overlap,gains,together_seconds\r?\n"),
)
TIMELINE = FileKind(
    "a timeline that hetsim wrote",
    partial(_starts_like, rb'\{"traceEvents": \[\{"ph": "M", "name": "process_name", "pid": 1, "a'),
)
PAGE = FileKind(
    "a page that hetsim wrote", partial(_starts_like, rb'<!doctype html>.*<div class="hetsim">')
)
# Matplotlib names itself at the start of a PNG or an SVG file. Its PDF has a fixed second line.
PLOT = FileKind(
    "a plot",
    partial(_starts_like, rb"(\x89PNG|<\?xml).*Matplotlib v|%PDF-[\d.]+\n%\xac\xdc \xab\xba"),
    suffixes=(".png", ".svg", ".pdf"),
)
