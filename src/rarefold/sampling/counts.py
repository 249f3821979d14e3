"""Synthetic spectra of counts: a learned source added to a real background, with Poisson noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rarefold._core.numerics import Array, evenly
from rarefold.sampling.inputs import Labelled
from rarefold.schema import channels
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.spectra.sources import MOST_CHANNELS, SourceFilter

# With fewer rows the mean background is too noisy to subtract, and the input is a plain table.
MIN_BACKGROUND_ROWS = 20


@dataclass
class CountedSpectra:
    """The spectra of counts in a sampler's input.

    `counts` has a column for each channel, and `exposures` is each row's live time divided by the
    median one. `channel_of_slot` maps a column of `Labelled.matrix` to its channel, and
    `live_time_slot` is that matrix's column of live times, if it has one.
    """

    counts: Array
    exposures: Array
    channel_of_slot: dict[int, int]
    live_time_slot: int | None

    @classmethod
    def find(cls, data: Labelled) -> Self | None:
        """Return the input's spectra, or None if they are not counts or too few to model."""
        table = data.table
        names = list(range(data.table.shape[1]))
        positions = names
        live_time = None
        if data.is_frame:
            names = list(table.columns)
            numbers = list(table.select_dtypes("number"))
            positions = table.columns.get_indexer_for(channels.named_alike(numbers)).tolist()
            live_time = channels.live_time_among(numbers)
        if len(positions) < channels.MIN_CHANNELS or data.counts.max() < MIN_BACKGROUND_ROWS:
            return None
        # A few rows decide, so that a table which has no counts is not copied.
        few = evenly(len(table), channels.SUBSAMPLE_ROWS)
        if not channels.are_counts(data.columns_at(positions, few)):
            return None
        counts = np.asarray(data.columns_at(positions), float)
        if not channels.has_smooth_mean(counts):
            return None
        matrix_column = {int(position): column for column, position in enumerate(data.continuous)}
        exposures = exposures_of(table, live_time, median_live_time(table, live_time))
        channel_of_column = {
            matrix_column[position]: channel
            for channel, position in enumerate(positions)
            if position in matrix_column
        }
        live_time_column = None if live_time is None else matrix_column.get(names.index(live_time))
        return cls(counts, exposures, channel_of_column, live_time_column)

    def sources(self, members: Array, usual: Array) -> tuple[Array, Array]:
        """Return the denoised source in each rare row, and each channel's Poisson noise.

        `members` and `usual` are the positions of the rare rows and of the background rows. A
        source is a row's excess over the background, denoised with a Wiener filter. The noise is
        one number for each channel: about the standard deviation of the background's Poisson counts
        at the median live time. Both results are in counts, with neighbouring channels summed if
        there are more than `MOST_CHANNELS`.
        """
        counts = channels.binned(self.counts, MOST_CHANNELS)
        exposures = self.exposures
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
        """Return a function that maps seeds to new standardised rows.

        Each new spectrum is a random background row (from the positions `usual`) plus Poisson
        counts at the rates ``new_sources(seeds)``. It takes its live time from that background row,
        and its other columns from its seed among `members`.
        """
        n_channels = self.counts.shape[1]
        columns = list(self.channel_of_slot)
        bin_width = -(-n_channels // MOST_CHANNELS)  # channels in each bin, rounded up

        def draw(seeds: Array) -> Array:
            backgrounds = rng.choice(usual, len(seeds))
            rows = data.matrix[members[seeds]]
            rates = np.repeat(new_sources(seeds) / bin_width, bin_width, axis=1)[:, :n_channels]
            rates *= self.exposures[backgrounds, None]
            # A rate can be negative: through shielding or dead time, or since it is relative to the
            # mean background.
            counts = self.counts[backgrounds] + np.sign(rates) * rng.poisson(np.abs(rates))
            rows[:, columns] = np.maximum(counts, 0)[:, list(self.channel_of_slot.values())]
            if self.live_time_slot is not None:
                rows[:, self.live_time_slot] = data.matrix[backgrounds, self.live_time_slot]
            return (rows - data.centre) / data.scale

        return draw
