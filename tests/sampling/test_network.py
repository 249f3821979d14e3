"""What the autoencoder assumes of torch and Lightning."""

import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from helpers import blobs
from rarefold import AutoencoderOverSampler, RarefoldError, RarefoldWarning
from rarefold._core.lifetime import stop_on_sigterm
from rarefold.sampling import network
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


@pytest.mark.usefixtures("own_handlers")
@pytest.mark.parametrize(
    ("number", "raised", "status"),
    [(signal.SIGTERM, SystemExit, (143,)), (signal.SIGINT, KeyboardInterrupt, ())],
)
def test_sigterm_in_training_is_not_taken_for_ctrl_c(monkeypatch, number, raised, status):
    monkeypatch.setattr(StackedAutoencoders, "forward", lambda *_: os.kill(os.getpid(), number))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(raised) as stop, stop_on_sigterm():
        resampled()
    assert stop.value.args == status  # Lightning's own SystemExit has none, and would exit with 0


def test_noise_in_the_hidden_layer_is_the_papers_noise_on_the_row(monkeypatch):
    trained, train = [], network.train
    monkeypatch.setattr(
        network, "train", lambda *given: trained.append(train(*given)) or trained[0]
    )
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 12)) + 100
    search = network.Search(np.array([4]), np.array([40]), np.array([0.1]), 0.01, 256, 0)
    every = np.ones(len(rows), bool)
    denoiser = network.Denoiser(rows, every, every, 0.1, search, "cpu")
    encoder, encoder_bias, decoder, decoder_bias = (one.numpy() for one in trained[0][0][0])
    half_range = np.ptp(rows, axis=0) / 2
    middle = rows.min(axis=0) + half_range
    noisy = rng.normal((rows[7] - middle) / half_range, 0.6, (20_000, 12))
    papers = (
        np.tanh(noisy @ encoder + encoder_bias) @ decoder + decoder_bias
    ) * half_range + middle

    def gap(sigma):
        ours = denoiser.draw(np.full(20_000, 7), sigma)
        return np.linalg.norm(np.cov(ours.T) - np.cov(papers.T)) / np.linalg.norm(np.cov(papers.T))

    mean = denoiser.draw(np.full(20_000, 7), 0.6).mean(axis=0)
    np.testing.assert_allclose(mean, papers.mean(axis=0), atol=0.05)
    assert gap(0.6) < 0.04 < 0.1 < gap(0.5)


class OnAMockCard(torch.overrides.TorchFunctionMode):
    """Computes on the CPU, but refuses what CUDA would: mixed devices, and a card's `numpy`."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        tensors = [one for one in tree_leaves((arguments, options)) if torch.is_tensor(one)]
        places = {hasattr(one, "on_card") for one in tensors if one.ndim}
        is_on_card = any(hasattr(one, "on_card") for one in tensors)
        if name == "__get__" and function.__self__ is torch.Tensor.device and is_on_card:
            return CARD
        assert len(places) < 2, f"{name} mixes devices"
        assert not (is_on_card and name in ("numpy", "__array__"))
        wanted = [
            one for one in (*arguments, options.get("device")) if isinstance(one, torch.device)
        ]
        if name in ("to", "cpu"):
            is_on_card = CARD in wanted if wanted else is_on_card and name == "to"
            arguments = [arguments[0].clone(), *arguments[1:]]
        is_on_card |= CARD in wanted
        if "generator" in options:
            assert is_on_card, f"{name} draws on the CPU"
        result = function(*tree_map(off_card, tuple(arguments)), **tree_map(off_card, options))
        for one in tree_leaves(result):
            if is_on_card and torch.is_tensor(one):
                one.on_card = True
        return result


CARD = torch.device("cuda", 0)


def off_card(value):
    return torch.device("cpu") if isinstance(value, torch.device) else value


def test_every_tensor_is_on_the_mock_card_and_only_there_are_tensor_cores_chosen(monkeypatch):
    expected, precisions, generator = resampled(accelerator="cpu"), [], torch.Generator

    def setup(module, optimizer):
        precisions.append(torch.get_float32_matmul_precision())  # where Lightning advises
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.on_card = True
        return module, SimpleNamespace(
            zero_grad=optimizer.zero_grad, step=unchecked(optimizer.step)
        )

    def unchecked(step):
        def call():
            with torch._C.DisableTorchFunction():
                step()

        return call

    fabric = SimpleNamespace(device=CARD, setup=setup, backward=lambda loss: loss.backward())
    monkeypatch.setattr(network, "_fabric_for", lambda _: fabric)
    monkeypatch.setattr(torch, "Generator", lambda device: generator() if device == CARD else None)
    matmul = torch.backends.cuda.matmul
    with OnAMockCard():
        np.testing.assert_allclose(resampled(accelerator="cpu"), expected, atol=1e-4)
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.ones(2).to(CARD) + torch.ones(2)
    assert (precisions, matmul.fp32_precision, matmul.allow_tf32) == (["high"], "none", False)
    matmul.fp32_precision = "ieee"  # the user's own choice
    try:
        with network._settings_for(CARD, 1):
            assert torch.get_float32_matmul_precision() == "highest"
    finally:
        matmul.fp32_precision = "none"
