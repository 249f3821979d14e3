"""Denoising autoencoders, many at once, as one stacked network that Lightning trains."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from numpy.typing import NDArray

from rarefold.errors import RarefoldError, warn

Array = NDArray[Any]
# On smaller batches, threads cost more than they save.
THREADED_FROM_CELLS = 60_000
# A Trainer changes settings of the whole process, which two at once could not put back.
_ONE_AT_A_TIME = threading.Lock()


@dataclass
class Search:
    """The candidates of a search: one entry of `hidden`, `steps` and `noise` for each."""

    hidden: Array
    steps: Array
    noise: Array
    learning_rate: float
    batch_size: int
    seed: int


class StackedAutoencoders(LightningModule):
    """Candidates padded to one width. Masked units get no gradient, so none affects another."""

    def __init__(self, rows: Array, search: Search) -> None:
        super().__init__()
        self.search = search
        count, width, columns = len(search.hidden), int(search.hidden.max()), rows.shape[1]
        rng = np.random.default_rng(search.seed)

        def parameter(*shape: int, limit: float) -> torch.nn.Parameter:
            return torch.nn.Parameter(_tensor(rng.uniform(-limit, limit, (count, *shape))))

        self.encoder = parameter(columns, width, limit=columns**-0.5)
        self.encoder_bias = parameter(1, width, limit=0)
        self.decoder = parameter(width, columns, limit=width**-0.5)
        self.decoder_bias = torch.nn.Parameter(_tensor(np.tile(rows.mean(axis=0), (count, 1, 1))))
        self.register_buffer("rows", _tensor(rows))
        self.register_buffer("mask", _tensor(np.arange(width) < search.hidden[:, None, None]))
        self.register_buffer("noise", _tensor(search.noise[:, None, None]))
        self.finished: dict[int, list[Array]] = {}

    def on_fit_start(self) -> None:
        self.generator = torch.Generator(self.device).manual_seed(self.search.seed)

    def training_step(self, step: int, _: int) -> torch.Tensor:
        clean, source = self.rows, {"generator": self.generator, "device": self.device}
        if len(clean) > self.search.batch_size:
            clean = clean[torch.randint(len(clean), (self.search.batch_size,), **source)]
        # The candidates share one draw of noise, each at its own strength.
        noisy = torch.addcmul(
            clean, self.noise, torch.randn(clean.shape, dtype=clean.dtype, **source)
        )
        hidden = torch.tanh(torch.baddbmm(self.encoder_bias, noisy, self.encoder)) * self.mask
        rebuilt = torch.baddbmm(self.decoder_bias, hidden, self.decoder)
        loss = torch.nn.functional.mse_loss(rebuilt, clean.expand_as(rebuilt), reduction="sum")
        return loss / clean.numel()

    def on_train_batch_end(self, outputs: Any, step: int, _: int) -> None:
        for candidate in np.flatnonzero(self.search.steps == step + 1):
            units = int(self.search.hidden[candidate])
            weights = (
                self.encoder[candidate, :, :units],
                self.encoder_bias[candidate, 0, :units],
                self.decoder[candidate, :units],
                self.decoder_bias[candidate, 0],
            )
            self.finished[int(candidate)] = [w.detach().cpu().numpy().copy() for w in weights]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.search.learning_rate, fused=True)


def train(rows: Array, search: Search, accelerator: str) -> list[list[Array]]:
    """Each candidate's encoder, its bias, decoder and its bias, after that candidate's steps."""
    network = StackedAutoencoders(rows, search)
    accelerator = usable_accelerator(accelerator)
    with _ONE_AT_A_TIME, _without_side_effects(), _hiding_cuda(accelerator == "cpu"):
        cells = len(search.hidden) * min(len(rows), search.batch_size) * rows.shape[1]
        if cells < THREADED_FROM_CELLS:
            torch.set_num_threads(1)
        try:
            trainer = Trainer(
                accelerator=accelerator,
                devices=1,
                max_epochs=1,
                barebones=True,
                # Otherwise SLURM's variables make Lightning wait for a cluster.
                plugins=[LightningEnvironment()],
            )
        except (MisconfigurationException, ValueError) as error:
            raise RarefoldError(f"accelerator={accelerator!r} cannot be used: {error}") from None
        try:
            trainer.fit(network, train_dataloaders=range(int(search.steps.max())))
        except SIGTERMException:
            # Lightning would exit with status 0, and a stage would look finished.
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit. Any other is a signal handler's own.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
    return [network.finished[candidate] for candidate in range(len(search.hidden))]


def usable_accelerator(wanted: str) -> str:
    """A card counts only once it has done a sum: the driver or torch's build may not suit it."""
    if wanted not in ("auto", "gpu", "cuda", "mps"):
        return wanted
    has_cuda = wanted == "cuda" or (wanted != "mps" and torch.cuda.device_count() > 0)
    if wanted == "auto" and not (has_cuda or torch.backends.mps.is_available()):
        return "cpu"
    device = "cuda" if has_cuda or not torch.backends.mps.is_available() else "mps"
    try:
        ones = torch.ones(2, 2, dtype=torch.float32, device=device)
        torch.tanh(ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        if wanted != "auto":
            raise RarefoldError(f"accelerator={wanted!r} cannot be used: {cause}") from None
        warn(f"The autoencoder trains on the CPU, since torch cannot use the GPU: {cause}")
        return "cpu"
    return device


@contextmanager
def _hiding_cuda(hide: bool) -> Iterator[None]:
    """Lightning saves every card's random state, which starts CUDA even for a fit on the CPU."""
    is_available = torch.cuda.is_available
    try:
        if hide:
            torch.cuda.is_available = lambda: False
        yield
    finally:
        torch.cuda.is_available = is_available


@contextmanager
def _without_side_effects() -> Iterator[None]:
    """Silence Lightning, and put back the global settings that a Trainer overwrites."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark, on_interrupt = torch.backends.cudnn.benchmark, signal.getsignal(signal.SIGINT)
    threads, variables = torch.get_num_threads(), set(os.environ)
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.enable_grad():
            # Only theirs, since another thread may copy these filters and keep them.
            warnings.filterwarnings("ignore", module=r"lightning|torch")
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
        torch.set_num_threads(threads)
        for added in set(os.environ) - variables:
            os.environ.pop(added, None)
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))
