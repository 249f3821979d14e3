"""What we assume of torch, Lightning, Great Expectations, OpenML and pip."""

import ast
import os
import runpy
import signal
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import packages_distributions

import numpy as np
import pandas as pd
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import LINEAR, ROOT, blobs, labelled
from rarefold import AutoencoderOverSampler, RareClassifier, RarefoldError, RarefoldWarning
from rarefold._core import environment, progress
from rarefold._core.errors import warn
from rarefold._core.files import write_json
from rarefold._core.lifetime import stop_on_sigterm
from rarefold.benchmark import collection
from rarefold.project.run.code_versions import refresh
from rarefold.quality.suites import run_suite
from rarefold.sampling.network import StackedAutoencoders


def resampled(**arguments):
    sampler = AutoencoderOverSampler(steps=10, n_candidates=2, random_state=0, **arguments)
    return sampler.fit_resample(*blobs())[0]


def test_a_card_that_torch_cannot_use_is_left_alone(monkeypatch):
    """The card is a mock: it is counted and reported as available, and starting it fails."""
    expected, started = resampled(accelerator="cpu"), []

    def start():
        started.append(True)
        raise RuntimeError("The NVIDIA driver on your system is too old")

    for name, mock in {
        "device_count": lambda: 1,
        "is_available": lambda: True,
        "_lazy_init": start,
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", start)
    np.testing.assert_array_equal(resampled(accelerator="cpu"), expected)
    assert (started, torch.cuda.is_available()) == ([], True)
    with pytest.warns(RarefoldWarning, match="on the CPU"):
        np.testing.assert_array_equal(resampled(), expected)
    with pytest.raises(RarefoldError, match="cannot be used"):
        resampled(accelerator="gpu")


def test_threads_and_a_float64_default_change_nothing():
    expected, filters = resampled(), list(warnings.filters)
    torch.set_default_dtype(torch.float64)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: resampled(), range(3)))
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(results, [expected] * 3)
    assert not [
        one for one in warnings.filters if one not in filters and one[2:4] == (Warning, None)
    ]


def test_fits_in_threads_leave_our_warnings_on():
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(3) as pool:
        warnings.simplefilter("always")
        list(pool.map(lambda _: RareClassifier(**LINEAR).fit(*labelled(200)), range(3)))
        assert not [
            one
            for one in warnings.filters
            if one[0] == "ignore" and issubclass(RarefoldWarning, one[2]) and not one[1]
        ]
        warn("Still heard.")
    assert caught


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_sigterm_in_training_is_not_taken_for_ctrl_c(monkeypatch, number, raised):
    handlers = {
        one: signal.getsignal(one) for one in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    }
    monkeypatch.setattr(
        StackedAutoencoders, "on_train_batch_end", lambda *_: os.kill(os.getpid(), number)
    )
    try:
        stop_on_sigterm()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(BaseException, match=r"^(143)?$") as stop:
            resampled()
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)
    assert stop.type is raised


def test_a_failed_expectation_gives_its_row_and_value_and_dates_may_be_bounds(tmp_path):
    rows = pd.DataFrame(
        {"age": [30, 200], "seen": pd.to_datetime(["2023-05-01", "2024-01-01"])},
        pd.Index([2, 3], name="row"),
    )
    bounds = [
        ("age", {"max_value": 120}),
        ("seen", {"min_value": "2023-01-01"}),
        ("seen", {"max_value": "2023-12-31"}),
    ]
    expectations = [
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": name, **bound}}
        for name, bound in bounds
    ]
    write_json(tmp_path / "suite.json", {"expectations": expectations})
    details = [check["detail"] for check in run_suite(tmp_path / "suite.json", {"rows": rows}, {})]
    assert details[:2] == ["1 row, such as row 3 with 200", ""]
    assert details[2].startswith("1 row, such as row 3 with 2024-01-01")


def test_openmls_own_errors_get_a_message(monkeypatch):
    def refuse(**_):
        raise ValueError("Dataset with data_id 40 not found.")

    monkeypatch.setattr(collection, "fetch_openml", refuse)
    with pytest.raises(RarefoldError, match=r"not found.*--data-dir"):
        collection.from_openml("sonar")


@pytest.mark.parametrize("library", ["imbalanced-learn", "torch", "chemotools", "pyreadstat"])
def test_an_upgraded_library_changes_the_file_that_every_stage_depends_on(
    trained, monkeypatch, library
):
    assert not refresh(trained, trained.params())
    installed = environment.installed_version
    monkeypatch.setattr(
        environment, "installed_version", lambda name: "99" if name == library else installed(name)
    )
    assert refresh(trained, trained.params())


def test_every_library_that_a_models_steps_import_is_recorded_and_checked_on_workers():
    imported = set()
    for package in ("impute", "features", "classify", "spectra", "mixture"):
        for path in (ROOT / "src/rarefold" / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    imported |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom):
                    imported.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    libraries = {name for module in imported for name in distributions.get(module, [])}
    libraries -= {"joblib", "threadpoolctl"}  # they only share out the work
    assert "chemotools" in libraries
    assert libraries <= environment.library_versions().keys()
    assert libraries <= environment.code_versions().keys()


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [
        *project["dependencies"],
        *(line for name in ("spectra", "dask") for line in project["optional-dependencies"][name]),
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in lines} | {"distributed"}
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else alias.name).partition(".")[0]
        for path in ROOT.glob("src/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    # polars is imported only to give back a table that came as one.
    owners, others = (
        packages_distributions(),
        imported - sys.stdlib_module_names - {"rarefold", "polars"},
    )
    assert {
        name for name in others if not declared & set(map(canonicalize_name, owners[name]))
    } == set()


@pytest.mark.parametrize(
    ("system", "machine", "release", "libc", "is_pinned"),
    [("Linux", "x86_64", "", "2.28", True), ("Linux", "aarch64", "", "2.27", False),
     ("Darwin", "arm64", "14.1", "", True), ("Darwin", "arm64", "13.6", "", False)],
)  # fmt: skip
def test_torch_is_pinned_only_where_that_wheel_exists(system, machine, release, libc, is_pinned):
    choose = runpy.run_path(str(ROOT / ".ci/constraints.py"))["constraints"]
    assert choose(system, machine, release or libc, (3, 12)) == (
        "--constraint constraints.txt" if is_pinned else ""
    )
    for unsupported in (("Darwin", "x86_64", "14.1", (3, 12)), (system, machine, "99", (3, 15))):
        with pytest.raises(SystemExit, match="Rarefold needs"):
            choose(*unsupported)


def test_the_library_prints_nothing_unless_it_is_asked(monkeypatch, capfd):
    monkeypatch.setattr(progress, "AFTER_SECONDS", 0)
    for wanted in ("", "1"):
        monkeypatch.setenv(progress.VARIABLE, wanted)
        RareClassifier(**LINEAR).fit(*labelled(200))
        assert any(capfd.readouterr()) == bool(wanted)
