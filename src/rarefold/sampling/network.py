"""Training many denoising autoencoders at once, as one stacked network, with Lightning Fabric."""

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
# torch's thread count is global, and two concurrent fits could not both restore it.
_TRAINING_LOCK = threading.Lock()


@dataclass
class Search:
    """The settings of the candidate networks in a random search.

    `hidden` (units), `steps` and `noise` (its standard deviation) have one entry for each
    candidate.
    """

    hidden: Array
    steps: Array
    noise: Array
    learning_rate: float
    batch_size: int
    seed: int


class StackedAutoencoders(LightningModule):
    """All the candidate autoencoders as one network, with their hidden layers padded to one width.

    The padding is masked and gets no gradient, and the candidates share no weights, so none affects
    another.
    """

    def __init__(self, rows: Array, search: Search) -> None:
        super().__init__()
        self.search = search
        n_candidates = len(search.hidden)
        width = int(search.hidden.max())
        n_columns = rows.shape[1]
        rng = np.random.default_rng(search.seed)

        def parameter(*shape: int, limit: float) -> torch.nn.Parameter:
            return torch.nn.Parameter(_tensor(rng.uniform(-limit, limit, (n_candidates, *shape))))

        self.encoder = parameter(n_columns, width, limit=n_columns**-0.5)
        self.encoder_bias = parameter(1, width, limit=0)
        self.decoder = parameter(width, n_columns, limit=width**-0.5)
        self.decoder_bias = torch.nn.Parameter(
            _tensor(np.tile(rows.mean(axis=0), (n_candidates, 1, 1)))
        )
        self.register_buffer("rows", _tensor(rows))
        self.register_buffer("mask", _tensor(np.arange(width) < search.hidden[:, None, None]))
        self.register_buffer("noise", _tensor(search.noise[:, None, None]))
        self.finished: dict[int, list[Array]] = {}

    def on_fit_start(self) -> None:
        self.generator = torch.Generator(self.device).manual_seed(self.search.seed)

    def training_step(self, step: int, _: int) -> torch.Tensor:
        """Return the sum of the candidates' mean squared errors in denoising one batch."""
        clean = self.rows
        random_options = {"generator": self.generator, "device": self.device}
        if len(clean) > self.search.batch_size:
            clean = clean[torch.randint(len(clean), (self.search.batch_size,), **random_options)]
        # The candidates share one draw of noise, each at its own strength.
        noisy = torch.addcmul(
            clean, self.noise, torch.randn(clean.shape, dtype=clean.dtype, **random_options)
        )
        hidden = torch.tanh(torch.baddbmm(self.encoder_bias, noisy, self.encoder)) * self.mask
        rebuilt = torch.baddbmm(self.decoder_bias, hidden, self.decoder)
        loss = torch.nn.functional.mse_loss(rebuilt, clean.expand_as(rebuilt), reduction="sum")
        return loss / clean.numel()

    def on_train_batch_end(self, outputs: Any, step: int, _: int) -> None:
        """Copy into `finished` the weights of each candidate that has just had its last step."""
        for candidate in np.flatnonzero(self.search.steps == step + 1):
            n_hidden = int(self.search.hidden[candidate])
            weights = (
                self.encoder[candidate, :, :n_hidden],
                self.encoder_bias[candidate, 0, :n_hidden],
                self.decoder[candidate, :n_hidden],
                self.decoder_bias[candidate, 0],
            )
            self.finished[int(candidate)] = [
                tensor.detach().cpu().numpy().copy() for tensor in weights
            ]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.search.learning_rate, fused=True)


def train(rows: Array, search: Search, accelerator: str) -> list[list[Array]]:
    """Train the candidates, and return each one's encoder, encoder bias, decoder and decoder bias.

    Lightning's Trainer is not used, because it reads every GPU's random state, and so starts CUDA,
    even for a fit on the CPU.
    """
    fabric = _fabric_for(accelerator)
    network = fabric.to_device(StackedAutoencoders(rows, search))
    optimizer = network.configure_optimizers()
    batch_cells = len(search.hidden) * min(len(rows), search.batch_size) * rows.shape[1]
    with _TRAINING_LOCK, _threads_for(batch_cells), torch.enable_grad():
        network.on_fit_start()
        for step in range(int(search.steps.max())):
            optimizer.zero_grad()
            loss = network.training_step(step, step)
            fabric.backward(loss)
            optimizer.step()
            network.on_train_batch_end(loss, step, step)
    return [network.finished[candidate] for candidate in range(len(search.hidden))]


def _fabric_for(accelerator: str) -> Fabric:
    """Return a single-device Fabric for the accelerator, or raise if it cannot be used."""
    accelerator = usable_accelerator(accelerator)
    try:
        # Naming the environment keeps Lightning from taking SLURM's variables for a cluster.
        return Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()])
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        raise RarefoldError(f"accelerator={accelerator!r} cannot be used: {error}") from None


def usable_accelerator(wanted: str) -> str:
    """Return the device to train on for the accelerator setting `wanted`.

    A GPU is tested with a small calculation, since its driver may not suit torch. If that fails,
    "auto" warns and falls back to the CPU, and any other setting raises.
    """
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


def device_name(device: str) -> str:
    """Return what to call a result of `usable_accelerator`, such as the card's model."""
    return torch.cuda.get_device_name() if device == "cuda" else device.upper()
