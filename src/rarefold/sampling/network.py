"""Training many denoising autoencoders at once, as one stacked network, with Lightning Fabric."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import Array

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


class StackedAutoencoders(torch.nn.Module):
    """All the candidate autoencoders as one network, with their hidden layers padded to one width.

    The padding is masked and gets no gradient, and the candidates share no weights, so none affects
    another. `hidden` has each candidate's number of units, and its output starts at `mean`.
    """

    def __init__(self, hidden: Array, mean: Array, seed: int) -> None:
        super().__init__()
        self.hidden = hidden
        width = int(hidden.max())
        rng = np.random.default_rng(seed)

        def parameter(*shape: int, limit: float) -> torch.nn.Parameter:
            return torch.nn.Parameter(_tensor(rng.uniform(-limit, limit, (len(hidden), *shape))))

        self.encoder = parameter(len(mean), width, limit=len(mean) ** -0.5)
        self.encoder_bias = parameter(1, width, limit=0)
        self.decoder = parameter(width, len(mean), limit=width**-0.5)
        self.decoder_bias = torch.nn.Parameter(_tensor(np.tile(mean, (len(hidden), 1, 1))))
        self.register_buffer("mask", _tensor(np.arange(width) < hidden[:, None, None]))

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        """Return each candidate's denoising of its own batch. Candidates are the first axis."""
        hidden = torch.tanh(torch.baddbmm(self.encoder_bias, noisy, self.encoder)) * self.mask
        return torch.baddbmm(self.decoder_bias, hidden, self.decoder)

    def weights_of(self, candidate: int) -> list[Array]:
        """Return copies of a candidate's encoder, encoder bias, decoder and decoder bias."""
        n_hidden = int(self.hidden[candidate])
        weights = (
            self.encoder[candidate, :, :n_hidden],
            self.encoder_bias[candidate, 0, :n_hidden],
            self.decoder[candidate, :n_hidden],
            self.decoder_bias[candidate, 0],
        )
        return [tensor.detach().cpu().numpy().copy() for tensor in weights]


def train(rows: Array, search: Search, accelerator: str) -> list[list[Array]]:
    """Train the candidates, and return each one's weights as they were after its last step.

    Lightning's Trainer is not used, because it reads every GPU's random state, and so starts CUDA,
    even for a fit on the CPU.
    """
    fabric = _fabric_for(accelerator)
    network = StackedAutoencoders(search.hidden, rows.mean(axis=0), search.seed)
    optimizer = torch.optim.Adam(network.parameters(), lr=search.learning_rate, fused=True)
    model, optimizer = fabric.setup(network, optimizer)
    finished = {}
    batch_cells = len(search.hidden) * min(len(rows), search.batch_size) * rows.shape[1]
    with _TRAINING_LOCK, _threads_for(batch_cells), torch.enable_grad():
        for step, (noisy, clean) in enumerate(_batches(rows, search, fabric), start=1):
            optimizer.zero_grad()
            rebuilt = model(noisy)
            error = torch.nn.functional.mse_loss(rebuilt, clean.expand_as(rebuilt), reduction="sum")
            # The loss is the sum of the candidates' mean squared errors.
            fabric.backward(error / clean.numel())
            optimizer.step()
            for candidate in np.flatnonzero(search.steps == step).tolist():
                finished[candidate] = network.weights_of(candidate)
    return [finished[candidate] for candidate in range(len(search.hidden))]


def _batches(
    rows: Array, search: Search, fabric: Fabric
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield each step's rows, first with each candidate's noise and then clean, on the device."""
    all_rows, noise = fabric.to_device((_tensor(rows), _tensor(search.noise[:, None, None])))
    generator = torch.Generator(fabric.device).manual_seed(search.seed)
    random_options = {"generator": generator, "device": fabric.device}
    for _ in range(int(search.steps.max())):
        clean = all_rows
        if len(rows) > search.batch_size:
            clean = all_rows[torch.randint(len(rows), (search.batch_size,), **random_options)]
        # The candidates share one draw of noise, each at its own strength.
        draw = torch.randn(clean.shape, dtype=clean.dtype, **random_options)
        yield torch.addcmul(clean, noise, draw), clean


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
