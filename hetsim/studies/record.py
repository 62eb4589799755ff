"""Runs an unmodified pyopencl program, and keeps its trace."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.files import write_record
from hetsim.core.outputs import RECORDING, writes
from hetsim.core.trace import Trace
from hetsim.importers.traces.pyopencl_log import read_log
from hetsim.opencl import tracer

NOTHING_RECORDED = (
    "nothing was recorded: the command must be Python, without -I, -E or -S, that enqueues work "
    "through pyopencl and is not killed"
)


class Outcome(Struct, frozen=True):
    """How a recorded program ended."""

    status: int  # its exit status, as a shell reports it
    trace: Trace | None  # None if it failed before it used OpenCL


@writes(RECORDING)
def record(command: Sequence[str], output: str | Path) -> Outcome:
    """Run `command` with this process's input and output, and write its trace to `output`.

    A program that fails still leaves its trace. One that succeeds without a trace is an error.
    """
    output = Path(output)
    _check(command, output)
    with tempfile.TemporaryDirectory(prefix="hetsim-") as folder:
        shutil.copy(tracer.__file__, Path(folder, "sitecustomize.py"))
        path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        status = _run(command, {**os.environ, tracer.FOLDER: folder, "PYTHONPATH": path})
        traces = []
        for log in sorted(Path(folder).glob("*.log")):
            try:
                traces.append(read_log(log.read_bytes()))
            except InputError:  # a process may import pyopencl and never use it
                continue
    if not traces:
        if status:
            return Outcome(status, None)
        raise InputError(NOTHING_RECORDED)
    trace = max(traces, key=lambda each: sum(a.end - a.start for a in each.activities))
    if len(traces) > 1:
        note = f"{len(traces)} processes used OpenCL; only the busiest was kept"
        trace = structs.replace(trace, notes=(*trace.notes, note), partial=True)
    write_record(output, trace)
    return Outcome(status, structs.replace(trace, name=output.name))


def _check(command: Sequence[str], output: Path) -> None:
    """Refuse, before the program runs, an output to which its trace could not be written."""
    if not command:
        raise InputError("name a command, as in: hetsim record -o app.json -- python app.py")
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    if output.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{output}: cannot be written")


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        program = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}") from None
    try:
        status = program.wait()
    except KeyboardInterrupt:  # the program was interrupted too, and is writing its log
        status = program.wait()
    return status if status >= 0 else 128 - status
