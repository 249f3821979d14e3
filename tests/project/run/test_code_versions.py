"""The file of library versions on which every stage depends."""

import pytest

from rarefold._core import environment
from rarefold.project.run.code_versions import refresh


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
