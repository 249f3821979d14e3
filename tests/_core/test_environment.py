"""The library versions that models and workers record."""

import ast
from importlib.metadata import packages_distributions

from helpers import ROOT
from rarefold._core import environment
from rarefold.features.encoder_files import LIBRARIES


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
    libraries -= {"joblib", "threadpoolctl", "filelock", "tqdm"}  # they only share out the work
    # Only some models have a text encoder, whose cache of embeddings goes by these versions.
    libraries -= {"torch", "huggingface_hub", *LIBRARIES}
    assert "chemotools" in libraries
    assert libraries <= environment.library_versions().keys()
    assert libraries <= environment.code_versions().keys()
