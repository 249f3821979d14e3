"""The stacked search against one Trainer for each candidate, and 20,000 rare rows against 2,000."""

from typing import Any

import numpy as np
from common import arguments, report, timed

from rarefold import AutoencoderOverSampler
from rarefold.sampling.network import Search, train

CANDIDATES, STEPS = 16, 300

if __name__ == "__main__":
    given, rng = arguments(__doc__, data=False, device="cpu"), np.random.default_rng(0)
    rows, widths = rng.uniform(-1, 1, (25, 250)), np.linspace(5, 30, CANDIDATES).astype(int)

    def search(hidden: Any) -> Any:
        each = np.ones(len(hidden), int)
        return train(rows, Search(hidden, STEPS * each, 0.1 * each, 0.01, 256, 0), given.device)

    def sample(count: int) -> float:
        X, y = rng.standard_normal((3 * count, 250), dtype=np.float32), np.arange(3 * count) < count
        return timed(
            AutoencoderOverSampler(accelerator=given.device, random_state=0).fit_resample,
            X,
            y,
            repeats=2,
        )[0]

    def one_by_one() -> Any:
        # The peer is the same lean training loop, not Lightning's slower defaults.
        return [search(one) for one in widths[:, None]]

    # In turns, so that a slow spell of the machine falls on both.
    stacked, separate = np.min(
        [[timed(search, widths)[0], timed(one_by_one)[0]] for _ in range(5)], axis=0
    )
    few, many = sample(2_000), sample(20_000)
    found = {
        "stacked search, s": stacked,
        "one Trainer each, s": separate,
        "times faster": separate / stacked,
        "2,000 rare rows, s": few,
        "20,000 rare rows, s": many,
        "times as long": many / few,
    }
    report({given.device: found}, given.out, "autoencoder_speed")
