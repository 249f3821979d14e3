import numpy as np

from browser import opened
from helpers import QUICK, cli, make_project, patients, run_stages
from rarefold import make_gamma_spectra
from rarefold._core.files import read_json
from rarefold.metrics import intervals
from rarefold.report.model import conclusion

HOSTILE = '<img src="/x" onerror="document.title=1"> $a^{ $'


def test_the_reports_open_offline_and_keep_names_as_text(tmp_path):
    table = patients().rename(columns={"marker": HOSTILE}).replace({"ill": f"{HOSTILE}!"})
    run_stages(
        project := make_project(
            tmp_path / "table",
            table,
            {**QUICK, "oversample.method": "tangent", "evaluate.baselines": "all"},
        )
    )
    assert cli(project.root, "compare", "--jobs", 1, "--repeats", 1)[0] == 0
    spectra = make_gamma_spectra(
        300, n_channels=64, rare_fraction=0.4, labels="isotope", random_state=0
    )
    spectra["class"] = spectra["class"].replace({"Xe-133": HOSTILE})
    run_stages(
        several := make_project(
            tmp_path / "spectra", spectra, {**QUICK, "oversample.method": "pca"}, target="class"
        )
    )
    binary, compared, many = opened(
        project.reports / "report.html",
        project.reports / "compare/report.html",
        several.reports / "report.html",
    )
    recall = read_json(project.reports / "metrics.json")["recall"]
    assert f"“{HOSTILE}!”, the model catches about {100 * recall:.0f} (" in binary
    assert all(
        part in binary
        for part in (
            "Too few rare rows to tell",
            "No rebalancing",
            "SMOTE",
            "near-copies",
            "linear",
        )
    )
    assert "Nothing beats the baseline" in compared
    assert many.count("the model catches") == 7
    assert "Up to twelve" in many


def test_a_real_gain_is_called_better_and_luck_is_not():
    rng, y = np.random.default_rng(0), (np.arange(600) % 6 == 0).astype(int)

    def against(strength):
        ours, theirs = (one * y + rng.normal(size=600) for one in (1.5, strength))
        return conclusion(
            "smote", intervals.paired_differences(y, np.arange(600), ours, [theirs], 0)[1]
        )

    assert (against(0.3), against(4)) == ("It did better than SMOTE.", "It did worse than SMOTE.")
    assert sum("no clear difference" in against(1.5) for _ in range(30)) >= 25
