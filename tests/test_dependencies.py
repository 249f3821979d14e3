"""What the package declares and pins."""

import ast
import runpy
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions, requires
from importlib.util import find_spec

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from helpers import ROOT
from rarefold.cli.worker import _IMPORTED_WHILE_IDLE

# The extras under which a library lists the optional packages that we make it use. pip does not
# enforce their bounds, and pandas treats a package that is too old as if it were missing.
OPTIONAL_USES = {
    "pandas": ["all"],
    "imbalanced-learn": ["optional"],
    "sqlalchemy": ["postgresql-psycopg"],
    "dask": ["array", "dataframe"],
}


def declared_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    needs = [Requirement(line) for lines in (project["dependencies"], *extras) for line in lines]
    return {canonicalize_name(need.name): need for need in needs}


def lower_bound(requirement):
    bounds = [one.version for one in requirement.specifier if one.operator == ">="]
    return max(map(Version, bounds), default=Version("0"))


@pytest.mark.parametrize(("library", "extras"), OPTIONAL_USES.items())
def test_our_lower_bounds_are_enough_for_the_libraries_that_use_them(library, extras):
    ours = declared_requirements()
    needed = [
        need
        for need in map(Requirement, requires(library))
        if canonicalize_name(need.name) in ours
        and need.marker
        and not need.marker.evaluate({"extra": ""})
        and any(need.marker.evaluate({"extra": extra}) for extra in extras)
    ]
    assert needed
    too_low = [
        str(need)
        for need in needed
        if lower_bound(ours[canonicalize_name(need.name)]) < lower_bound(need)
    ]
    assert too_low == []


def test_the_modules_that_the_worker_imports_ahead_exist():
    assert [name for name in _IMPORTED_WHILE_IDLE if not find_spec(name)] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("rarefold", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    del imports["rarefold"]  # it names the public classes for type checkers alone
    assert len(list(TopologicalSorter(imports).static_order())) > 200


def test_every_library_that_is_imported_is_declared():
    declared = {*declared_requirements(), "distributed"}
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
