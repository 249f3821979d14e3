"""Writing a file's predictions to the outbox, even if the batch check holds the file back."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from rarefold._core.files import free_path, replacing
from rarefold.reading.write import stream_csv, write_table
from rarefold.serving.scoring.predict import Held

# A held file's predictions are marked this many rows at a time, which bounds the memory.
ROWS_AT_ONCE = 100_000


def write_to_outbox(chunks: Iterable[pd.DataFrame], outbox: Path, name: str) -> Path:
    """Write the chunks from `predictions` for the file `name`, and return their path.

    If the file is held back they get a column `doubtful` and another suffix, so that a program that
    collects `*.predictions.csv` does not act on them. `Held` is then raised with their path.
    """
    outbox.mkdir(parents=True, exist_ok=True)
    # Whether the file is held is known only after its last row.
    with TemporaryFile("w+", encoding="utf-8", newline="", dir=outbox) as buffer:
        try:
            stream_csv(chunks, buffer)
        except Held as held:
            buffer.seek(0)
            output = free_path(outbox / f"{name}.doubtful.csv")
            with pd.read_csv(buffer, dtype=str, na_filter=False, chunksize=ROWS_AT_ONCE) as tables:
                write_table((table.assign(doubtful=True) for table in tables), output)
            raise Held(f"{held}\nIts predictions are in {output}, marked as doubtful.") from None
        buffer.seek(0)
        output = free_path(outbox / f"{name}.predictions.csv")
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(buffer, file)
    return output
