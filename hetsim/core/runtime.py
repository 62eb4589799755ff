"""Hooks into the Python runtime: the garbage collector, worker processes and notebooks."""

import gc
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from msgspec import Struct

PARENT_POLL_SECONDS = 0.25


@contextmanager
def uncollected() -> Iterator[None]:
    """Turn off the cyclic garbage collector inside the block.

    Building a long plan allocates many objects and frees few, so the collector would scan them
    again and again for nothing.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def end_with(parent: int) -> None:
    """End this worker process soon after the process with the id `parent`, even if it is killed."""

    def watch() -> None:
        time.sleep(PARENT_POLL_SECONDS)  # a short-lived worker need not wait for the import
        import psutil

        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(parent)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Shown(Struct, frozen=True):
    """A result that a Jupyter notebook displays as its HTML report."""

    def _repr_html_(self) -> str:
        # Reports import the results and Matplotlib, so they are loaded only when a notebook asks.
        return str(import_module("hetsim.report.pages").in_notebook(self))
