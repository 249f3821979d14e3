"""Hide 10% of the observed cells, and compare error and time with scikit-learn's imputers."""

import warnings

import numpy as np
import pandas as pd
from common import arguments, labelled, report, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from rarefold import EMImputer, RegressionImputer
from rarefold._core.errors import counted

if __name__ == "__main__":
    args = arguments(__doc__, tables="ozone1hr,secom,sick,breast,vehicle,ionosphere,satlog")
    warnings.simplefilter("ignore", ConvergenceWarning)
    results = {}
    for name in args.tables.split(","):
        table = labelled(args.data_dir, name)[0].select_dtypes("number")
        table = table.loc[:, table.std() > 0]
        # Standardised for everyone, so that columns count equally and KNNImputer is at its best.
        truth = ((table - table.mean()) / table.std()).to_numpy()
        hidden = ~np.isnan(truth) & (np.random.default_rng(0).random(truth.shape) < 0.1)
        rounds = 1 if name == "secom" else 10
        imputers = {
            "SimpleImputer": SimpleImputer(),
            "KNNImputer": KNNImputer(),
            f"IterativeImputer, {counted(rounds, 'round')}": IterativeImputer(
                max_iter=rounds, random_state=0
            ),
            "RegressionImputer": RegressionImputer(random_state=0),
            "EMImputer": EMImputer(random_state=0),
        }
        for label, imputer in imputers.items():
            seconds, filled = timed(imputer.fit_transform, np.where(hidden, np.nan, truth))
            results[name, label] = {
                "rmse": np.sqrt(np.mean((filled - truth)[hidden] ** 2)),
                "seconds": seconds,
            }
    report(pd.DataFrame(results).T, args.out, "imputers")
