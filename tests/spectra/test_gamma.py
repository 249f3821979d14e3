"""The simulator of gamma-ray spectra."""

import numpy as np
import pytest

from rarefold import (
    make_gamma_spectra,
)


def test_simulated_spectra_have_their_lines_where_they_belong():
    X, y = make_gamma_spectra(
        1_400, rare_fraction=0.5, labels="isotope", return_X_y=True, random_state=0
    )
    background = X[y == "background"].mean()
    for isotope, energy in {
        "Xe-133": 81,
        "Tc-99m": 140.5,
        "I-131": 364.5,
        "Cs-137": 661.7,
        "Ar-41": 1293.6,
    }.items():
        excess = (X[y == isotope].mean() - background) / np.sqrt(background)
        assert 12 * excess.argmax() + 6 == pytest.approx(energy, abs=15)
    assert 12 * (background[110:140].argmax() + 110) + 6 == pytest.approx(1460.8, abs=15)
    assert 0.02 < X.isna().any(axis=1).mean() < 0.08
