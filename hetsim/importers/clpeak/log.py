"""What a clpeak log says, whether it is text or XML."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct

from hetsim.core.errors import InputError, located
from hetsim.core.files import read_text


class Reading(Struct):
    """One device under one driver."""

    name: str
    platform: str
    backend: str = "OpenCL"  # the API that clpeak used
    results: dict[str, float] = {}  # in base units; a map rate is infinite if nothing was copied

    def keep_best(self, key: str, value: float) -> None:
        """Of several results for one key, such as one for each vector width, keep the best."""
        self.results[key] = max(value, self.results.get(key, 0.0))


# clpeak's names for its tests and lines, in lower case and with only their letters and digits,
# and the key of each in `Reading.results`. A line also has the factor to base units.
_SECTIONS = {
    r"globalmemorybandwidth(gbps)?": "bandwidth",
    r"singleprecisioncompute.*": "fp32",
    r"doubleprecisioncompute.*": "fp64",
    r"halfprecisioncompute.*": "vector fp16",
    r"bfloat16compute": "vector bf16",
    r"integercompute(giops|neon|sse.*|avx.*)?": "int32",
    r"(wmma|mfma|coopmat|simdgroupmatrix)(?P<type>fp16|bf16|tf32)": "matrix {type}",
}
_LIBRARIES = r"(cublas|rocblas|onemkl|mpsgemm)fp"
_LINES = {
    "enqueuewritebuffer": ("write", 1e9),
    "enqueuereadbuffer": ("read", 1e9),
    "enqueuewritebuffernonblocking": ("write", 1e9),
    "enqueuereadbuffernonblocking": ("read", 1e9),
    "h2d": ("write", 1e9),
    "d2h": ("read", 1e9),
    "h2dpinned": ("pinned h2d", 1e9),
    "d2hpinned": ("pinned d2h", 1e9),
    "enqueuemapbuffer": ("map", 1e9),
    "enqueuemapbufferforread": ("map", 1e9),
    "enqueueunmap": ("unmap", 1e9),
    "enqueueunmapafterwrite": ("unmap", 1e9),
    "memcpyfrommappedptr": ("from mapped", 1e9),
    "memcpytomappedptr": ("to mapped", 1e9),
    "kernellaunchlatency": ("dispatch", 1e-6),
    "dispatch": ("dispatch", 1e-6),
    "roundtrip": ("round trip", 1e-6),
    "computeunits": ("units", 1),
    "sms": ("units", 1),
    "gpucores": ("units", 1),
    "cores": ("units", 1),
    "clockfrequency": ("clock", 1e6),
    "clock": ("clock", 1e6),
    "vram": ("GPU memory", 2**20),
    "workingset": ("usable memory", 2**20),
    "ram": ("host memory", 2**30),
}


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _number(text: str) -> float:
    """The number that starts `text`, or NaN if the test failed. Windows writes infinity as 1.#J."""
    first = (text.split() or [""])[0]
    if re.fullmatch(r"[\d.]+,[\d.,]+", first):
        raise InputError(f"'{first}' has a comma; clpeak writes decimals with a point")
    try:
        return math.inf if first.startswith("1.#") else float(first)
    except ValueError:
        return math.nan


def _record(reading: Reading, section: str, line: str, text: str, unit: str = "") -> None:
    section, line = _plain(section), _plain(line)
    key, scale = "", 1e12 if unit == "tflops" else 1e9
    if line in _LINES:
        key, scale = _LINES[line]
    elif re.fullmatch(_LIBRARIES, section):
        key = f"library {line}"
    else:
        for pattern, name in _SECTIONS.items():
            if match := re.fullmatch(pattern, section):
                key = name.format(**match.groupdict())
    value = _number(text) * scale if key else math.nan
    if key in ("map", "unmap") and value in (0, math.inf):
        reading.keep_best(key, math.inf)
    elif 0 < value < math.inf:
        reading.keep_best(key, value)
        if key == "fp32" and line == "float":
            reading.keep_best("scalar fp32", value)


def _from_text(text: str) -> list[Reading]:
    readings: list[Reading] = []
    platform = section = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        label, colon, value = (piece.strip() for piece in line.partition(":"))
        if not colon:
            section = label
        elif label.lower() == "platform":
            platform = value
        elif label.lower() == "device":
            readings.append(Reading(" ".join(value.split()), platform))
            section = ""
        elif readings and (_plain(label) in _LINES or re.fullmatch(r"(?i)[a-z]+\d*", label)):
            _record(readings[-1], section, label, value)
    return readings


def _from_xml(text: str) -> list[Reading]:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML: {error}") from None
    readings = []
    for run in root.iter("run"):  # clpeak 2
        name = " ".join(run.get("device", "").split())
        readings.append(Reading(name, run.get("platform", ""), run.get("backend", "OpenCL")))
        for prop in run.iter("prop"):
            _record(readings[-1], "", prop.get("name", ""), prop.get("value", ""))
        for test in run.iter("test"):
            for metric in test.iter("metric"):
                names = test.get("name", ""), metric.get("name", "")
                _record(readings[-1], *names, metric.text or "", test.get("unit", ""))
    for platform in root.iter("platform"):  # clpeak 1
        for device in platform.iter("device"):
            name = " ".join(device.get("name", "").split())
            readings.append(Reading(name, platform.get("name", "")))
            for label, value in device.attrib.items():
                _record(readings[-1], "", label, value)
            for test in device:
                for metric in list(test) or [test]:
                    _record(readings[-1], test.tag, metric.tag, metric.text or "")
    return readings


def read_log(path: Path) -> list[Reading]:
    """Each device of a log, once for each time that it appears."""
    text = read_text(path).strip()
    with located(path):
        readings = _from_xml(text) if text.startswith("<") else _from_text(text)
        if not readings:
            raise InputError("is no clpeak log: it names no device")
    return readings
