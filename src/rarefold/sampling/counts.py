"""Making new spectra of counts: a learned source on a real background, with fresh noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rarefold._core.numerics import Array
from rarefold.sampling.inputs import Labelled
from rarefold.schema import channels
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.exposure import exposures_of, usual_live_time
from rarefold.spectra.sources import MOST_CHANNELS, SourceFilter

FEWEST_BACKGROUND_ROWS = 20


@dataclass
class CountedSpectra:
    """The channels of a sampler's input, and where they and the live time lie in its matrix."""

    counts: Array
    exposures: Array
    channel_of_slot: dict[int, int]
    live_time_slot: int | None

    @classmethod
    def find(cls, data: Labelled) -> Self | None:
        """None unless the input is spectra of counts, with enough background to model."""
        table, names = data.table, list(range(data.table.shape[1]))
        positions, live_time = names, None
        if data.is_frame:
            names = list(table.columns)
            numbers = list(table.select_dtypes("number"))
            positions = table.columns.get_indexer_for(channels.named_alike(numbers)).tolist()
            live_time = channels.live_time_among(numbers)
        if len(positions) < channels.MIN_CHANNELS or data.counts.max() < FEWEST_BACKGROUND_ROWS:
            return None
        counts = np.asarray(
            table.iloc[:, positions] if data.is_frame else table[:, positions], float
        )
        if not channels.are_counts(counts) or not channels.has_smooth_mean(counts):
            return None
        slots = {int(position): slot for slot, position in enumerate(data.continuous)}
        return cls(
            counts,
            exposures_of(table, live_time, usual_live_time(table, live_time)),
            {slots[position]: at for at, position in enumerate(positions) if position in slots},
            None if live_time is None else slots.get(names.index(live_time)),
        )

    def sources(self, members: Array, usual: Array) -> tuple[Array, Array]:
        """Each member's excess over the usual rows without its noise, and each channel's noise.

        Both are counts in the usual live time. Channels are summed first where there are many.
        """
        counts, exposures = channels.binned(self.counts, MOST_CHANNELS), self.exposures
        background = CountsBackground(counts[usual], exposures[usual])
        source = SourceFilter(background, counts[members], exposures[members])
        return source.excess(counts[members], exposures[members]), background.counts_per_unit

    def drawing(
        self,
        data: Labelled,
        members: Array,
        usual: Array,
        new_sources: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> Callable[[Array], Array]:
        """From seeds to standardised rows. Columns beside the channels are the seed's."""
        size, slots = self.counts.shape[1], list(self.channel_of_slot)
        step = -(-size // MOST_CHANNELS)

        def draw(seeds: Array) -> Array:
            grounds, rows = rng.choice(usual, len(seeds)), data.matrix[members[seeds]]
            rates = np.repeat(new_sources(seeds) / step, step, axis=1)[:, :size]
            rates *= self.exposures[grounds, None]
            # A source also lowers some channels, by shielding or dead time, or against the mean.
            counts = self.counts[grounds] + np.sign(rates) * rng.poisson(np.abs(rates))
            rows[:, slots] = np.maximum(counts, 0)[:, list(self.channel_of_slot.values())]
            if self.live_time_slot is not None:
                rows[:, self.live_time_slot] = data.matrix[grounds, self.live_time_slot]
            return (rows - data.centre) / data.scale

        return draw
