"""A command that is stopped, or cannot print, ends with no traceback and leaves no worker."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.cli.test_failures import ended, started, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")

ENDLESS_WORKERS = """
import time, hetsim
from hetsim.prediction import parallel
parallel.cores = lambda: 2
hetsim.predict = lambda *_, **__: parallel.side_by_side([lambda: time.sleep(600)] * 8)
"""
INTERRUPTED_IMPORT = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:  # as compiled modules do
                raise ImportError("initialization failed") from error
sys.meta_path.insert(0, Finder())
"""


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)],
    ids=["kill", "kill -9", "Ctrl-C"],
)
def test_workers_end_with_their_command(send, number):
    with started("predict", before=ENDLESS_WORKERS) as process:
        # A command that reports no progress says by itself that it is working.
        assert process.stderr.readline() == "hetsim: working...\n"
        until(lambda: len(psutil.Process(process.pid).children()) == 2)
        workers = psutil.Process(process.pid).children()
        send(process.pid, number)
        err = process.communicate(timeout=120)[1]
        until(lambda: all(map(is_gone, workers)))
    killed = number == signal.SIGKILL
    assert (process.returncode, err) == ((-9, "") if killed else (130, "hetsim: interrupted\n"))


@pytest.mark.parametrize("module", ["difflib", "msgspec", "typer", "simpy"])
def test_an_interrupt_during_any_import_is_one_line(module):
    with started("predict", before=INTERRUPTED_IMPORT.format(module=module)) as process:
        assert ended(process) == (130, "", "hetsim: interrupted")


def test_a_closed_stdout_costs_only_the_table(tmp_path):
    command = [sys.executable, "-m", "hetsim", "predict", "--timeline", tmp_path / "t.json"]
    done = subprocess.run(command, stderr=subprocess.PIPE, preexec_fn=lambda: os.close(1))
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False)
    assert (tmp_path / "t.json").read_text().startswith('{"traceEvents"')


def test_a_broken_pipe_ends_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    with started("predict", stdout=writer) as process:
        os.close(writer)
        err = process.communicate(timeout=120)[1]
    assert (process.returncode, err.replace("hetsim: working...\n", "")) == (1, "")
