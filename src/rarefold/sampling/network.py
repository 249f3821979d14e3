"""Denoising autoencoders, many at once, as one stacked network trained with Lightning Fabric."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import LightningModule
from numpy.typing import NDArray

from rarefold._core.errors import RarefoldError, warn

Array = NDArray[Any]
# On smaller batches, threads cost more than they save.
THREADED_FROM_CELLS = 60_000
# torch's number of threads is shared, and two fits at once could not put it back.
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
    """Return each candidate's encoder, encoder bias, decoder and decoder bias after its steps.

    Lightning's Trainer is not used, because it reads every GPU's random state, and so starts
    CUDA, even for a fit on the CPU.
    """
    fabric = _fabric_for(accelerator)
    network = fabric.to_device(StackedAutoencoders(rows, search))
    optimizer = network.configure_optimizers()
    batch_cells = len(search.hidden) * min(len(rows), search.batch_size) * rows.shape[1]
    with _ONE_AT_A_TIME, _threads_for(batch_cells), torch.enable_grad():
        network.on_fit_start()
        for step in range(int(search.steps.max())):
            optimizer.zero_grad()
            loss = network.training_step(step, step)
            fabric.backward(loss)
            optimizer.step()
            network.on_train_batch_end(loss, step, step)
    return [network.finished[candidate] for candidate in range(len(search.hidden))]


def _fabric_for(accelerator: str) -> Fabric:
    accelerator = usable_accelerator(accelerator)
    try:
        # Naming the environment keeps Lightning from taking SLURM's variables for a cluster.
        return Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()])
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        raise RarefoldError(f"accelerator={accelerator!r} cannot be used: {error}") from None


def usable_accelerator(wanted: str) -> str:
    """Return the device to train on. A GPU is tried first, since its driver may not suit torch."""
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
def _threads_for(batch_cells: int) -> Iterator[None]:
    """Train small batches on one thread, and restore torch's setting afterwards."""
    threads = torch.get_num_threads()
    try:
        if batch_cells < THREADED_FROM_CELLS:
            torch.set_num_threads(1)
        yield
    finally:
        torch.set_num_threads(threads)


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))
