"""What every command does so that users' rows reach no one new."""

from argparse import Namespace
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from rarefold._core.errors import RarefoldError
from rarefold._core.files import no_wider_than, with_contents
from rarefold.project.layout import Project
from rarefold.project.upgrade import upgrade_privacy

# The flags that name a file or a folder of rows.
FLAGS_OF_ROWS = ("data", "file", "test", "events")
# The commands that write what they read in the journal.
READING_THE_JOURNAL = ("update", "monitor", "journal")


def keeping_private(flags: Namespace) -> AbstractContextManager[None]:
    """Return a context whose new files are closed to all who may not read the command's sources.

    An older project first gets the rules that keep the command's output out of Git.
    """
    named = filter(None, map(vars(flags).get, FLAGS_OF_ROWS))
    sources = with_contents(map(Path, named))
    if model := vars(flags).get("model"):
        sources += [model, model / "models"]
    # The command may be outside any project, or in one that it can only read.
    with suppress(RarefoldError, OSError):
        if flags.command != "init":
            project = Project.find()
            sources.append(project.root / "data")
            if flags.command in READING_THE_JOURNAL:
                sources.append(project.journal)
            upgrade_privacy(project)
    return no_wider_than(sources)
