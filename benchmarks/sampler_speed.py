"""Time our samplers against SMOTE on 200,000 + 20,000 rows × 250 columns of float32."""

import tracemalloc

import numpy as np
import pandas as pd
from common import arguments, report, timed
from imblearn.over_sampling import SMOTE

from rarefold import GMMOverSampler, PCAOverSampler, TangentOverSampler

if __name__ == "__main__":
    args = arguments(__doc__, data=False)
    rng = np.random.default_rng(0)
    results = {}
    y = np.arange(220_000) >= 200_000
    # Plain noise needs every principal component, which is the slowest case.
    X = rng.standard_normal((len(y), 250), dtype=np.float32)
    X[y, :50] += 1
    for kind in (SMOTE, PCAOverSampler, TangentOverSampler, GMMOverSampler):
        seconds = timed(
            lambda kind=kind: kind(random_state=0).fit_resample(X, y)[0].shape, repeats=3
        )[0]
        tracemalloc.start()
        size = X.nbytes + kind(random_state=0).fit_resample(X, y)[0].nbytes
        peak = X.nbytes + tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        results[kind.__name__] = {"seconds": seconds, "peak memory / (input + output)": peak / size}
        results[kind.__name__]["times faster"] = results["SMOTE"]["seconds"] / seconds
    report(pd.DataFrame(results).T, args.out, "sampler_speed")
