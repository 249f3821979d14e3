"""Print pip's flag for our pin of torch where that release has a wheel, or stop with the reason.

A marker in constraints.txt could not do it, since none tells the version of glibc.
"""

import platform
import sys

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
# The oldest glibc, and the oldest macOS, that the pinned torch is built for.
OLDEST = {"Linux": (2, 28), "Darwin": (14,)}


def constraints(system: str, machine: str, release: str, python: tuple) -> str:
    if not OLDEST_PYTHON <= python <= NEWEST_PYTHON:
        sys.exit("Rarefold needs Python 3.11 to 3.14. Name one: make PYTHON=python3.12")
    if (system, machine) == ("Darwin", "x86_64"):
        sys.exit("Rarefold needs torch 2.6 or later, which has no build for an Intel Mac.")
    numbers = tuple(int(part) for part in release.split(".") if part.isdecimal())
    return "--constraint constraints.txt" if numbers >= OLDEST.get(system, (99,)) else ""


if __name__ == "__main__":
    version = platform.mac_ver()[0] or platform.libc_ver()[1]
    print(constraints(platform.system(), platform.machine(), version, sys.version_info[:2]))
