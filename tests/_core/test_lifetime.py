import signal
import time
from contextlib import suppress

import pytest

from rarefold._core.lifetime import POLL_SECONDS, stop_on_sigterm

pytestmark = pytest.mark.usefixtures("own_handlers")


def test_a_stop_that_a_library_discards_still_ends_the_command():
    def command():
        with suppress(SystemExit):
            signal.raise_signal(signal.SIGTERM)
        time.sleep(20)

    with pytest.raises(SystemExit, match="143"), stop_on_sigterm():
        command()


def test_a_stop_that_is_heard_does_not_break_into_the_cleaning_up():
    steps = []
    with suppress(SystemExit), stop_on_sigterm():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            time.sleep(2 * POLL_SECONDS)
            steps.append("cleaned up")
    time.sleep(2 * POLL_SECONDS)
    assert steps == ["cleaned up"]
