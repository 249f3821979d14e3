"""What the package declares and pins."""

import ast
import runpy
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import ROOT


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
