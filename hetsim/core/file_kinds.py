"""The kinds of file that hetsim writes, and how to recognise an earlier one of each kind."""

import re
from functools import partial
from pathlib import Path

import msgspec

from hetsim.core.files import FileKind, check_format, read_bytes, read_toml

HEAD_BYTES = 4096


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
