"""Starting a process quickly, and making sure that it ends with its parent."""

import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# Often enough that an orphan ends at once to the eye, and seldom enough to cost no CPU.
POLL_SECONDS = 0.2


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause garbage collection inside the block, since it makes large imports a quarter slower."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_with(pids: list[int]) -> None:
    """Start a thread that ends this process once any of `pids` has ended, even by SIGKILL."""

    def watch() -> None:
        try:
            owners = [psutil.Process(pid) for pid in pids]
            while all(_is_alive(owner) for owner in owners):
                time.sleep(POLL_SECONDS)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `SystemExit`, so that children and temporary files are removed.

    Some libraries discard whatever is raised within them, NumPy's checks of types among them. So a
    signal whose exception is dropped inside the block is sent again. A signal that is already
    ignored, as under nohup, stays ignored.
    """
    ended = threading.Event()

    def send_again(signal_number: int) -> None:
        if not ended.wait(POLL_SECONDS):
            os.kill(os.getpid(), signal_number)

    class Stopped(SystemExit):
        def __del__(self) -> None:
            if not ended.is_set():
                threading.Thread(target=send_again, args=[self.args[0] - 128], daemon=True).start()

    def stop(signal_number: int, frame: object) -> None:
        raise Stopped(128 + signal_number)

    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, stop)
    try:
        yield
    finally:
        ended.set()
