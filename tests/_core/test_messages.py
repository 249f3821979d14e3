"""When the library warns and prints, and when it is silent."""

import warnings
from concurrent.futures import ThreadPoolExecutor

from helpers import LINEAR, labelled
from rarefold import RareClassifier, RarefoldWarning
from rarefold._core import progress
from rarefold._core.errors import warn


def test_fits_in_threads_leave_our_warnings_on():
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(3) as pool:
        warnings.simplefilter("always")
        list(pool.map(lambda _: RareClassifier(**LINEAR).fit(*labelled(200)), range(3)))
        assert not [
            one
            for one in warnings.filters
            if one[0] == "ignore" and issubclass(RarefoldWarning, one[2]) and not one[1]
        ]
        warn("Still heard.")
    assert caught


def test_the_library_prints_nothing_unless_it_is_asked(monkeypatch, capfd):
    monkeypatch.setattr(progress, "AFTER_SECONDS", 0)
    for wanted in ("", "1"):
        monkeypatch.setenv(progress.VARIABLE, wanted)
        RareClassifier(**LINEAR).fit(*labelled(200))
        assert any(capfd.readouterr()) == bool(wanted)
