"""Every module, function and class of release 0.3 can still be imported from its old path."""

from importlib import import_module

import pytest

from helpers import ROOT

# Each line has a module of commit 1083237, and then the functions and classes that it defined.
RELEASED = {
    module: names
    for module, *names in map(
        str.split, (ROOT / "tests/fixtures/format_3/import_paths.txt").read_text().splitlines()
    )
}

# A run's own scheduler, its process for drawing, and a patch of DVC's parser were removed.
REMOVED_MODULES = {
    "rarefold.aside",
    "rarefold.evaluation.sharing",
    "rarefold.project.head_start",
    "rarefold.project.quick_dvc",
    "rarefold.report.painter",
}
REMOVED = {
    "rarefold.evaluation.nested": {"start_nested_scores"},
    "rarefold.lifetime": {"import_quickly"},
    "rarefold.report.model": {"start_figures"},
}


@pytest.mark.parametrize("path", sorted(RELEASED.keys() - REMOVED_MODULES))
def test_a_released_module_keeps_its_functions_and_classes(path):
    module = import_module(path)
    absent = {name for name in RELEASED[path] if not hasattr(module, name)}
    assert absent == REMOVED.get(path, set())
