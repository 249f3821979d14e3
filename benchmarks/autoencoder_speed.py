"""Time the autoencoder's search, stacked against one by one, and on 2,000 and 20,000 rare rows."""

from typing import Any

import numpy as np
import torch
from common import arguments, report, timed

from rarefold import AutoencoderOverSampler
from rarefold.sampling.network import Search, train

CANDIDATES = 16
STEPS = 300

if __name__ == "__main__":
    args = arguments(__doc__, data=False, device="cpu")
    rng = np.random.default_rng(0)
    rows = torch.tensor(rng.uniform(-1, 1, (25, 250)), dtype=torch.float32)
    widths = np.linspace(5, 30, CANDIDATES).astype(int)

    def search(hidden: Any) -> Any:
        """Train candidates with these hidden widths together."""
        ones = np.ones(len(hidden), int)
        return train(rows, Search(hidden, STEPS * ones, 0.1 * ones, 0.01, 256, 0), args.device)

    def sample(n_rare: int) -> float:
        """Return the seconds taken to oversample a table with this many rare rows."""
        X = rng.standard_normal((3 * n_rare, 250), dtype=np.float32)
        y = np.arange(3 * n_rare) < n_rare
        return timed(
            AutoencoderOverSampler(accelerator=args.device, random_state=0).fit_resample,
            X,
            y,
            repeats=2,
        )[0]

    def one_by_one() -> Any:
        """Train each candidate separately."""
        # The comparison uses the same lean training loop, not Lightning's slower defaults.
        return [search(width) for width in widths[:, None]]

    # The two alternate, so that a slow spell of the machine affects both.
    stacked, separate = np.min(
        [[timed(search, widths)[0], timed(one_by_one)[0]] for _ in range(5)], axis=0
    )
    few = sample(2_000)
    many = sample(20_000)
    timings = {
        "stacked search, s": stacked,
        "one at a time, s": separate,
        "times faster": separate / stacked,
        "2,000 rare rows, s": few,
        "20,000 rare rows, s": many,
        "times as long": many / few,
    }
    report({args.device: timings}, args.out, "autoencoder_speed")
