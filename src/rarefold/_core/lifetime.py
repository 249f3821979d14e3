"""A process's start, and keeping it from outliving those that started it."""

import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

POLL_SECONDS = 0.2


@contextmanager
def quick_imports() -> Iterator[None]:
    """Collecting garbage during the libraries' imports adds a quarter to their time."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_with(pids: list[int]) -> None:
    """End this process as soon as any of these has ended, even by SIGKILL."""

    def watch() -> None:
        try:
            owners = [psutil.Process(pid) for pid in pids]
            while all(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in owners):
                time.sleep(POLL_SECONDS)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def stop_on_sigterm() -> None:
    """Make SIGTERM unwind the program, so that children are ended and scratch files removed."""

    def stop(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
