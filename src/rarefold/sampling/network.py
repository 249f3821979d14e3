"""Training many denoising autoencoders at once with Lightning, and drawing from the best."""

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
from rarefold._core.numerics import Array, evenly

# On smaller batches, threads cost more than they save.
THREADED_FROM_CELLS = 60_000
# A few held-out rows are repeated to this many, each with fresh noise, for a steadier error.
HELD_OUT_DRAWS = 256
# Each candidate's loss costs another pass over its batch, so it is taken at only this many steps.
CURVE_POINTS = 25
# torch's thread count and precision are global, and two threads could not both restore them.
_SETTINGS_LOCK = threading.Lock()
# A network's encoder, encoder bias, decoder and decoder bias.
Weights = list[torch.Tensor]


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

    def __init__(self, hidden: Array, mean: torch.Tensor, seed: int) -> None:
        super().__init__()
        self.hidden = hidden
        width = int(hidden.max())
        rng = np.random.default_rng(seed)

        def parameter(*shape: int, limit: float) -> torch.nn.Parameter:
            return torch.nn.Parameter(_tensor(rng.uniform(-limit, limit, (len(hidden), *shape))))

        self.encoder = parameter(len(mean), width, limit=len(mean) ** -0.5)
        self.encoder_bias = parameter(1, width, limit=0)
        self.decoder = parameter(width, len(mean), limit=width**-0.5)
        self.decoder_bias = torch.nn.Parameter(mean.cpu().repeat(len(hidden), 1, 1))
        self.register_buffer("mask", _tensor(np.arange(width) < hidden[:, None, None]))

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        """Return each candidate's denoising of its own batch. Candidates are the first axis."""
        hidden = torch.tanh(torch.baddbmm(self.encoder_bias, noisy, self.encoder)) * self.mask
        return torch.baddbmm(self.decoder_bias, hidden, self.decoder)

    def weights_of(self, candidate: int) -> Weights:
        """Return copies of a candidate's weights, on the network's device."""
        n_hidden = int(self.hidden[candidate])
        weights = (
            self.encoder[candidate, :, :n_hidden],
            self.encoder_bias[candidate, 0, :n_hidden],
            self.decoder[candidate, :n_hidden],
            self.decoder_bias[candidate, 0],
        )
        return [tensor.detach().clone() for tensor in weights]


class Denoiser:
    """The best network of a search, which makes new rows from those of its class.

    It is fitted on construction. The rows go to the device once, and only new rows come back.
    `is_trained` and `is_tested` select them, and `test_noise` corrupts the second kind.

    Attributes
    ----------
    errors : ndarray
        Each candidate's mean squared error in denoising the tested rows.
    best : int
        The candidate with the least.
    losses : ndarray
        As from `train`.
    """

    def __init__(
        self,
        rows: Array,
        is_trained: Array,
        is_tested: Array,
        test_noise: float,
        search: Search,
        accelerator: str,
    ) -> None:
        self.device = device = _fabric_for(accelerator).device
        self.generator = torch.Generator(device).manual_seed(search.seed + 1)
        # The rows keep their precision until they are scaled, and Apple's GPUs have no float64.
        exact = torch.from_numpy(rows).to("cpu" if device.type == "mps" else device)
        with _settings_for(device, rows.size):
            low, high = exact.amin(dim=0), exact.amax(dim=0)
            middle, half_range = (high + low) / 2, (high - low) / 2
            scaled = (exact - middle).div_(half_range.masked_fill(half_range == 0, 1))
            scaled = scaled.to(device, torch.float32)
            trained_on = scaled[self._on_device(np.flatnonzero(is_trained))]
        candidates, self.losses = train(trained_on, search, accelerator)

        with _settings_for(device, rows.size):
            tested = np.resize(np.flatnonzero(is_tested), max(HELD_OUT_DRAWS, is_tested.sum()))
            clean = scaled[self._on_device(tested)]
            noisy = clean.add(self._normal(*clean.shape), alpha=test_noise)
            errors = torch.stack([_error(weights, noisy, clean) for weights in candidates])
            self.errors = errors.cpu().numpy()
            self.best = int(np.argmin(np.nan_to_num(self.errors, nan=np.inf)))
            if not np.isfinite(self.errors[self.best]):
                raise RarefoldError("The autoencoder diverged. Lower its learning_rate.")

            encoder, encoder_bias, decoder, decoder_bias = candidates[self.best]
            self.encoded = torch.addmm(encoder_bias, scaled, encoder)
            # Noise on a row reaches the few hidden units with the covariance EᵀE, which is RᵀR. So
            # it is drawn there, and not in every column. Apple's GPUs lack the decomposition.
            self.noise_factor = torch.linalg.qr(encoder.cpu(), mode="r").R.to(device)
            # The decoder also undoes the scaling.
            self.decoder = _like(decoder, exact) * half_range
            self.offset = _like(decoder_bias, exact) * half_range + middle

    def draw(self, seeds: Array, sigma: float) -> Array:
        """Return the rows at the positions `seeds`, denoised after noise of deviation `sigma`."""
        with _settings_for(self.device, len(seeds) * len(self.offset)):
            noise = self._normal(len(seeds), len(self.noise_factor))
            encoded = self.encoded[self._on_device(seeds)]
            hidden = torch.tanh(encoded.addmm(noise, self.noise_factor, alpha=sigma))
            return torch.addmm(self.offset, _like(hidden, self.offset), self.decoder).cpu().numpy()

    def _on_device(self, positions: Array) -> torch.Tensor:
        return torch.tensor(positions, device=self.device)

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float32, device=self.device)


def _like(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Return the tensor on the other's device, and only then in its dtype."""
    return tensor.to(other.device).to(other.dtype)


def _error(weights: Weights, noisy: torch.Tensor, clean: torch.Tensor) -> torch.Tensor:
    """Return the mean squared error of one network in denoising the rows."""
    encoder, encoder_bias, decoder, decoder_bias = weights
    hidden = torch.tanh(torch.addmm(encoder_bias, noisy, encoder))
    return torch.addmm(decoder_bias, hidden, decoder).sub_(clean).square_().mean()


def train(rows: torch.Tensor, search: Search, accelerator: str) -> tuple[list[Weights], Array]:
    """Train the candidates on float32 rows, and return their weights and their losses.

    A candidate's weights are as they were after its last step. The losses have a row for each of
    some steps: its number, and then each candidate's mean squared error on that step's batch.

    Lightning's Trainer is not used, because it reads every GPU's random state, and so starts CUDA,
    even for a fit on the CPU.
    """
    fabric = _fabric_for(accelerator)
    finished, losses = {}, []
    recorded = (1 + evenly(int(search.steps.max()), CURVE_POINTS)).tolist()
    batch_cells = len(search.hidden) * min(len(rows), search.batch_size) * rows.shape[1]
    with _settings_for(fabric.device, batch_cells), torch.enable_grad():
        network = StackedAutoencoders(search.hidden, rows.mean(dim=0), search.seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=search.learning_rate, fused=True)
        model, optimizer = fabric.setup(network, optimizer)
        for step, (noisy, clean) in enumerate(_batches(rows, search, fabric), start=1):
            optimizer.zero_grad()
            rebuilt = model(noisy)
            error = torch.nn.functional.mse_loss(rebuilt, clean.expand_as(rebuilt), reduction="sum")
            # The loss is the sum of the candidates' mean squared errors.
            fabric.backward(error / clean.numel())
            optimizer.step()
            if step in recorded:
                losses.append(rebuilt.detach().sub_(clean).square_().mean(dim=(1, 2)))
            for candidate in np.flatnonzero(search.steps == step).tolist():
                finished[candidate] = network.weights_of(candidate)
    weights = [finished[candidate] for candidate in range(len(search.hidden))]
    return weights, np.column_stack([recorded, torch.stack(losses).cpu().numpy()])


def _batches(
    rows: torch.Tensor, search: Search, fabric: Fabric
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield each step's rows, first with each candidate's noise and then clean, on the device."""
    all_rows, noise = rows.to(fabric.device), _tensor(search.noise[:, None, None]).to(fabric.device)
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
def _settings_for(device: torch.device, n_cells: int) -> Iterator[None]:
    """Use one thread on few cells and a card's Tensor Cores, and restore torch's settings after.

    Their TensorFloat-32 keeps three digits, and the rows get far more noise than that. Lightning
    advises it unless it is chosen. A precision that the user has chosen stays.
    """
    matmul = torch.backends.cuda.matmul
    with _SETTINGS_LOCK:
        threads = torch.get_num_threads()
        # From torch 2.9 this second setting follows `allow_tf32`, and is "none" until one is set.
        is_unset = getattr(matmul, "fp32_precision", "none") == "none" and not matmul.allow_tf32
        chooses_precision = device.type == "cuda" and is_unset
        try:
            if n_cells < THREADED_FROM_CELLS:
                torch.set_num_threads(1)
            if chooses_precision:
                matmul.allow_tf32 = True
            yield
        finally:
            torch.set_num_threads(threads)
            if chooses_precision:
                matmul.allow_tf32 = False
                if hasattr(matmul, "fp32_precision"):
                    matmul.fp32_precision = "none"


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))


def device_name(device: str) -> str:
    """Return what to call a result of `usable_accelerator`, such as the card's model."""
    return torch.cuda.get_device_name() if device == "cuda" else device.upper()
