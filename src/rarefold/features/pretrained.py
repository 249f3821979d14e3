"""Running a pretrained sentence encoder. Importing this imports its library, and torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers.utils.logging import set_tqdm_hook

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.features.encoder_files import require_safe_weights

# The tokens in a batch. A processor is quickest while a layer's values stay in its cache.
CPU_TOKENS = 1_000
GPU_TOKENS = 32_000


class OneDnnLinear(torch.nn.Module):
    """A linear layer that multiplies with oneDNN, at full precision.

    torch's usual library leaves the wide registers of AMD's processors unused. Half precision would
    be a little quicker still, but its answers differ from one machine to another.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = layer.weight.detach().to_mkldnn()
        self.bias = None if layer.bias is None else layer.bias.detach().to_mkldnn()

    def forward(self, values: Any) -> Any:
        return torch.nn.functional.linear(values.to_mkldnn(), self.weight, self.bias).to_dense()


class Network:
    """The encoder in a folder, on a GPU if there is one. No code or pickle of its own is loaded."""

    def __init__(self, folder: Path) -> None:
        require_safe_weights(folder)
        # A kind of attention that the folder's settings name may be code on the hub.
        options = {"use_safetensors": True, "dtype": torch.float32, "attn_implementation": None}
        usual_hook = set_tqdm_hook(lambda bar, given, more: bar(*given, **more | {"disable": True}))
        try:
            self.model = SentenceTransformer(
                str(folder), trust_remote_code=False, local_files_only=True, model_kwargs=options
            )
        except Exception as error:  # each of its files has another reader
            raise RarefoldError(
                f"The text encoder in {folder} could not be loaded. It must be whole, and need no "
                f"code of its own. The library says: {str(error).strip().splitlines()[0]}"
            ) from None
        finally:
            set_tqdm_hook(usual_hook)
        is_cpu = self.model.device.type == "cpu"
        self.batch_tokens = CPU_TOKENS if is_cpu else GPU_TOKENS
        if is_cpu and torch.backends.mkldnn.is_available():
            for parent in list(self.model.modules()):
                for name, layer in parent.named_children():
                    if type(layer) is torch.nn.Linear:
                        setattr(parent, name, OneDnnLinear(layer))

    def embed(self, texts: list[str]) -> Iterator[tuple[Array, Array]]:
        """Yield, batch by batch, some texts' positions and their embeddings of unit length.

        A batch's texts have equally many tokens, so no time goes on padding.
        """
        mask = self.model.preprocess(texts).get("attention_mask")
        lengths = np.ones(len(texts), int) if mask is None else mask.sum(1).numpy()
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            size = max(1, self.batch_tokens // max(length, 1))
            for batch in np.split(alike, range(size, len(alike), size)):
                vectors = self.model.encode(
                    [texts[position] for position in batch],
                    batch_size=len(batch),
                    normalize_embeddings=True,
                    show_progress_bar=False,
                )
                yield batch, vectors
