"""Progress bars, which commands show and the library does not unless it is asked."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# Set to 1 by the commands. A program that calls the library may set it too.
VARIABLE = "RAREFOLD_PROGRESS"
# Quicker work shows no bar, which would only clutter the output.
AFTER_SECONDS = 10
# A log keeps every state of a bar, so it gets one only so often.
LOGGED_EVERY_SECONDS = 30


def progress(items: Iterable[Any] | None, title: str, unit: str = "it", **options: Any) -> Any:
    """Return a tqdm progress bar over the items, passing `options` on to tqdm.

    It appears only if RAREFOLD_PROGRESS is 1 and the work lasts more than `AFTER_SECONDS`.
    """
    is_wanted = os.environ.get(VARIABLE) == "1"
    settings = {"delay": AFTER_SECONDS, "disable": not is_wanted, **options}
    if is_wanted and not sys.stderr.isatty():
        settings |= {"mininterval": LOGGED_EVERY_SECONDS, "position": 0}
    return tqdm(items, title, unit=unit, **settings)
