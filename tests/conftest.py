import gc
import os
import shutil
import signal
from copy import copy
from pkgutil import resolve_name

import pytest
from hypothesis import HealthCheck, Phase, settings
from threadpoolctl import threadpool_limits

from helpers import QUICK, make_project, patients, run_stages
from rarefold import read_table

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure can take minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# The test processes share the cores, and idle OpenMP threads spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
threadpool_limits(1)
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.pop("PREFECT_API_URL", None)
# With this, `init` names no encoder, so that no test downloads one.
os.environ["RAREFOLD_TEXT_ENCODER"] = ""
# Hundreds of processes would each compile our source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# With every library loaded, each full collection walks millions of objects.
gc.set_threshold(100_000)

# These files start first, in this order, so that short ones are left to even out the end.
LONGEST_FILES = [
    "test_prefect.py",
    "test_dvc.py",
    "test_faults.py",
    "test_docs.py",
    "test_update.py",
    "test_over_time.py",
    "test_late_labels.py",
    "test_studies.py",
    "test_values.py",
    "test_rare_regressor.py",
    "test_live.py",
    "test_monitor.py",
    "test_journal.py",
    "test_facts.py",
    "test_new_table.py",
    "test_folds.py",
    "test_stored_formats.py",
    "test_findings.py",
    "test_versions.py",
    "test_install.py",
    "test_state_machine.py",
    "test_defaults.py",
    "test_cluster.py",
    "test_evidence.py",
    "test_service.py",
    "test_contracts.py",
    "test_spectra_models.py",
    "test_spectra_projects.py",
    "test_features.py",
    "test_round_trip.py",
    "test_stages.py",
    "test_report.py",
    "test_typing.py",
]


@pytest.hookimpl(tryfirst=True)  # before `-m` selects the tests
def pytest_collection_modifyitems(items):
    for item in items:
        if "trained_once" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)
    rank = {name: position for position, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def pytest_collection_finish():
    gc.freeze()


# These parts of publishing a version are a third of its time, and bear on no model or figure. Each
# runs in the files that test it, in the manual's walk-throughs and in every real process.
DRAWN = {"test_report.py", "test_studies.py", "test_spectra_projects.py"}
TRACKED = {
    "test_dvc.py",
    "test_faults.py",
    "test_prefect.py",
    "test_privacy.py",
    "test_state_machine.py",
    "test_stored_formats.py",
    "test_versions.py",
    "test_damage.py",
    "test_text_encoder.py",
    "test_cluster.py",
}
CHECKED = {"test_stages.py", "test_suites.py", "test_report.py", "test_dvc.py", "test_folds.py"}
SPARED = {
    "rarefold.report.plots.svg": ("<svg/>", DRAWN),
    "rarefold.project.scaffold.track": (None, TRACKED),
    "rarefold.project.versions.folders.track": (None, TRACKED),
    "rarefold.project.versions.intake.track": (None, {*TRACKED, "test_update.py"}),
    "rarefold.project.run.stages.handover.run_suite": ([], CHECKED),
}
REAL = {name: resolve_name(name) for name in SPARED}


@pytest.fixture(scope="module", autouse=True)
def sparing(request):
    with pytest.MonkeyPatch.context() as patch:
        for name, (result, files) in SPARED.items():
            if request.path.name not in {*files, "test_docs.py"}:
                patch.setattr(name, lambda *_, result=result, **__: copy(result))
        yield


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, real in REAL.items():
            patch.setattr(name, real)
        project = make_project(tmp_path_factory.mktemp("trained"), patients(), QUICK)
        run_stages(project)
    return project


@pytest.fixture
def trained(trained_once, tmp_path):
    """A copy of a project with a published model, for a test to change."""
    shutil.copytree(trained_once.root, tmp_path / "project", symlinks=True)
    return type(trained_once)(tmp_path / "project")


@pytest.fixture
def read(tmp_path):
    def saved(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **settings)

    return saved


@pytest.fixture
def own_handlers():
    """Put back the signal handlers that a test replaces."""
    numbers = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    handlers = {one: signal.getsignal(one) for one in numbers}
    yield
    for one, handler in handlers.items():
        signal.signal(one, handler)
