"""Keeping a worker process from outliving the process that started it."""

import os
import threading
import time
from contextlib import suppress

POLL_SECONDS = 0.25


def end_with(parent: int) -> None:
    """End this process soon after the process with the id `parent` ends, even by `kill -9`."""

    def watch() -> None:
        time.sleep(POLL_SECONDS)  # a short-lived worker need not wait for the import
        import psutil

        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(parent)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
