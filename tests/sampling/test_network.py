"""What the autoencoder assumes of torch and Lightning."""

import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from helpers import blobs
from rarefold import AutoencoderOverSampler, RarefoldError, RarefoldWarning
from rarefold._core.lifetime import stop_on_sigterm
from rarefold.sampling.network import StackedAutoencoders


def resampled(**arguments):
    sampler = AutoencoderOverSampler(steps=10, n_candidates=2, random_state=0, **arguments)
    return sampler.fit_resample(*blobs())[0]


def test_a_card_that_torch_cannot_use_is_left_alone(monkeypatch):
    """The card is a mock: it is counted and reported as available, and starting it fails."""
    expected, started = resampled(accelerator="cpu"), []

    def start():
        started.append(True)
        raise RuntimeError("The NVIDIA driver on your system is too old")

    for name, mock in {
        "device_count": lambda: 1,
        "is_available": lambda: True,
        "_lazy_init": start,
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", start)
    np.testing.assert_array_equal(resampled(accelerator="cpu"), expected)
    assert (started, torch.cuda.is_available()) == ([], True)
    with pytest.warns(RarefoldWarning, match="on the CPU"):
        np.testing.assert_array_equal(resampled(), expected)
    with pytest.raises(RarefoldError, match="cannot be used"):
        resampled(accelerator="gpu")


def test_threads_and_a_float64_default_change_nothing():
    expected, filters = resampled(), list(warnings.filters)
    torch.set_default_dtype(torch.float64)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: resampled(), range(3)))
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(results, [expected] * 3)
    assert not [
        one for one in warnings.filters if one not in filters and one[2:4] == (Warning, None)
    ]


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_sigterm_in_training_is_not_taken_for_ctrl_c(monkeypatch, number, raised):
    handlers = {
        one: signal.getsignal(one) for one in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    }
    monkeypatch.setattr(StackedAutoencoders, "forward", lambda *_: os.kill(os.getpid(), number))
    try:
        stop_on_sigterm()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(BaseException, match=r"^(143)?$") as stop:
            resampled()
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)
    assert stop.type is raised
