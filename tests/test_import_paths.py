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


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_module_keeps_its_functions_and_classes(path):
    module = import_module(path)
    assert [name for name in RELEASED[path] if not hasattr(module, name)] == []
