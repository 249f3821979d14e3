"""Measure what a pretrained encoder adds to the default model, and the time that it takes.

The embeddings are kept in --out, so each text is embedded once for all the fits and for a rerun.
"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from mixed_protocol import at_most, splits
from sklearn.metrics import average_precision_score

from rarefold import RareClassifier
from rarefold.features.embeddings import TextEncoder
from rarefold.features.encoder_files import DEFAULT, training_in

FEW_RARE, FEW_COMMON = 25, 2_000
# Every rare test row is scored, with this many others, which are weighted to stand for them all.
TEST_COMMON = 3_000
WITH_NOISE = ("stroke", "pipeline_ignition", "seismic_bumps", "vehicle_claim_fraud")
NOISE_ROWS = 2_500
TIMED_TEXTS = 400
Table = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray, np.ndarray]


def table(folder: Path, name: str) -> Table:
    """Return training rows and labels, and test rows, labels and weights."""
    train, y, test, truth = next(splits(folder, name))
    common = np.flatnonzero(truth == 0)
    kept = np.sort(np.r_[np.flatnonzero(truth), at_most(common, TEST_COMMON, 0)])
    weights = np.where(truth[kept], 1, len(common) / (truth[kept] == 0).sum())
    return train, y, test.iloc[kept], truth[kept], weights


def with_noise(data: Table, texts: np.ndarray) -> Table:
    """Return a table with a column of real texts that have nothing to do with its rows."""
    train, y, test, truth, weights = data
    kept = at_most(np.arange(len(y)), NOISE_ROWS, 0)
    texts = np.random.default_rng(0).permutation(texts)
    train = train.iloc[kept].assign(note=texts[: len(kept)])
    return train, y[kept], test.assign(note=texts[-len(test) :]), truth, weights


def precisions(data: Table, encoder: str, draws: int) -> Iterator[dict[str, Any]]:
    """Yield the average precision without and with the encoder: on all the rows, then on draws."""
    train, y, test, truth, weights = data
    for draw in range(draws + 1):
        rows = np.arange(len(y))
        if draw:
            sides = (rows[y == 1], FEW_RARE), (rows[y == 0], FEW_COMMON)
            rows = np.sort(np.concatenate([at_most(*side, draw) for side in sides]))
        result: dict[str, Any] = {"rare rows": str(FEW_RARE) if draw else "all"}
        for column, name in (("without", None), ("with", encoder)):
            # With so few rare rows the folds set only the calibration, and not the ranking.
            model = RareClassifier(folds=2 if draw else 5, settings={"train.text_encoder": name})
            risks = model.fit(train.iloc[rows], y[rows]).predict_proba(test)[:, 1]
            result[column] = average_precision_score(truth, risks, sample_weight=weights)
        yield result | {"gain": result["with"] - result["without"]}


def speed(texts: list[str], encoder: str) -> dict[str, float]:
    """Return the CPU time to embed, beside that of the library's default call."""
    from sentence_transformers import SentenceTransformer

    from rarefold.features.pretrained import Network

    folder = TextEncoder(encoder).find()
    theirs, ours = SentenceTransformer(str(folder)), Network(folder)
    start = time.process_time()
    expected = theirs.encode(texts, normalize_embeddings=True)
    middle = time.process_time()
    batches = list(ours.embed(texts))
    end = time.process_time()
    return {
        "library's ms a text": 1_000 * (middle - start) / len(texts),
        "ratio": (end - middle) / (middle - start),
        "largest difference in millionths": 1e6
        * max(np.abs(expected[positions] - vectors).max() for positions, vectors in batches),
    }


if __name__ == "__main__":
    args = arguments(__doc__, encoder=DEFAULT, draws=10, parts="accuracy,noise,speed")
    warnings.simplefilter("ignore")
    tables = {name: table(args.data_dir, name) for name in ("clothing_reviews", "sms_spam")}
    reviews = pd.concat(tables["clothing_reviews"][:3:2])["Review Text"].dropna().unique()
    plans = {name: (data, args.draws) for name, data in tables.items() if "accuracy" in args.parts}
    for name in WITH_NOISE if "noise" in args.parts else ():
        plans[f"{name} + noise"] = with_noise(table(args.data_dir, name), reviews), args.draws // 3
    if plans:
        with training_in(args.out):
            results = pd.DataFrame(
                {"table": name} | result
                for name, (data, draws) in plans.items()
                for result in precisions(data, args.encoder, draws)
            )
        groups = results.groupby(["table", "rare rows"], sort=False)
        report(groups.mean().assign(least=groups["gain"].min()), args.out, "text_encoder")
    if "speed" in args.parts:
        texts = {"reviews": reviews, "messages": tables["sms_spam"][0].iloc[:, 0]}
        times = {name: speed(list(of)[:TIMED_TEXTS], args.encoder) for name, of in texts.items()}
        report(times, args.out, "text_encoder_speed")
