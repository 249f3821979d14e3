"""The commands that use a trained model: from this project, another project or a file."""

import os
import sys
from argparse import Namespace
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rarefold._core.errors import RarefoldError, require_number, warn
from rarefold.cli.flags import given_values, reading_flags
from rarefold.model.live import live_file
from rarefold.project.layout import Project

if TYPE_CHECKING:
    from rarefold.serving.journal.access import JournalAccess


@dataclass
class Chosen:
    """The model file that a command will use, the types to trust in it, and its project if any."""

    path: Path
    trusted: list[str]
    project: Project | None = None


def _choose_model(flags: Namespace, quietly: bool = False) -> Chosen:
    """Return the model file that --model names, or else the live version of a project.

    Unless `quietly`, this warns if the live version may not be the one that the user expects.
    """
    if flags.trust and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if flags.model is not None and not flags.model.is_dir():
        return Chosen(live_file(flags.model), flags.trust)
    from rarefold.project.recipe import with_settings
    from rarefold.project.versions.reading import current_model, notices, read_record

    project = Project.find(flags.model or ".")
    trusted = list(flags.trust)
    record = read_record(project)
    # Only the user's own project may say what to trust, and not one that --model points to.
    if flags.model is None:
        with suppress(RarefoldError):  # a mistake in params.yaml must not stop the scoring
            params = project.params()
            trusted += params.trusted_types()
            if record.live:
                trusted += with_settings(params, record.live["recipe"]["settings"]).trusted_types()
        if trusted:
            project.allow_own_modules()
    if not quietly:
        for notice in notices(project, record):
            warn(notice)
    return Chosen(current_model(project, record), trusted, project)


def _choose_journal(flags: Namespace, project: Project | None) -> "JournalAccess | None":
    """Return the journal that the flag or the variable names, or else the project's, if any."""
    from rarefold.parameters.params import JournalKeys
    from rarefold.serving.journal.access import JOURNAL, JournalAccess

    keys = project.journal_keys() if project else JournalKeys()
    if place := flags.journal or os.environ.get(JOURNAL):
        return JournalAccess(place, keys.keep_days, flags.dry_run)
    if project and flags.model is not None and keys.url:
        # Another project's file must not decide where the user's rows are sent.
        raise RarefoldError(
            f"{project.root} sets journal.url, which is followed only from inside that project. "
            "Run the command there, or name the journal with --journal."
        )
    return JournalAccess.of(project, keys, flags.dry_run) if project else None


def predict(given: Namespace) -> None:
    """Run `rarefold predict`: score a file, and log it in the model's project if there is one."""
    from rarefold.model.live import version_of_file
    from rarefold.serving.scoring.monitoring import note_scored
    from rarefold.serving.scoring.predict import predict_file

    chosen = _choose_model(given)
    options = reading_flags(given)
    options |= given_values(given, "id", "by", "threshold", "top", "explain", "jobs", "scheduler")
    options |= given_values(given, "quantiles", "above")
    version = version_of_file(chosen.path)
    if chosen.project and not given.dry_run:
        options["afterwards"] = partial(
            note_scored, chosen.project, chosen.path, version, given.file
        )
    with _choose_journal(given, chosen.project) or nullcontext() as journal:
        options["journal"] = journal
        n_rows = predict_file(
            chosen.path, given.file, given.output, chosen.trusted, given.strict, **options
        )
    if given.output:
        ending = f", by version {version}." if version else "."
        print(f"Wrote {n_rows:,} predictions to {given.output}{ending}")


def evaluate(given: Namespace) -> None:
    """Run `rarefold evaluate`: write a report on a labelled file, without fitting anything."""
    from rarefold.model.model_file import load_model
    from rarefold.parameters.params import Evaluate
    from rarefold.schema.targets.metrics import headline
    from rarefold.serving.scoring.cohort import evaluate_file

    chosen = _choose_model(given)
    settings = chosen.project.params().evaluate if chosen.project else Evaluate()
    if chosen.project and given.out.resolve() == chosen.project.reports:
        raise RarefoldError(f"{given.out} holds the project's own report. Name another --out.")
    settings = settings.model_copy(update=given_values(given, "by"))
    model = load_model(chosen.path, chosen.trusted)
    folder = chosen.path.parent
    options = reading_flags(given)
    metrics = evaluate_file(model, folder, given.file, given.out, settings, given.events, **options)
    print(f"On {given.file.name}: {headline(metrics)}. The report is {given.out / 'report.html'}.")


def serve(given: Namespace) -> None:
    """Run `rarefold serve`: answer HTTP requests with whichever model is live at the time."""
    from rarefold.serving.service import listening
    from rarefold.serving.service.served import LiveModelWatcher

    def find() -> tuple[Path, list[str]]:
        chosen = _choose_model(given, quietly=True)
        return chosen.path, chosen.trusted

    def follow() -> LiveModelWatcher:
        _choose_model(given)
        following = LiveModelWatcher(project.model if project else given.model, find)
        if journal is None and following.now().model.schema_.entity:
            warn("With no --journal, a row's history is only the model's and its own request's.")
        return following

    require_number("--port", given.port, 0, 65_535)
    is_file = given.model is not None and not given.model.is_dir()
    project = None if is_file else Project.find(given.model or ".")
    with _choose_journal(given, project) or nullcontext() as journal:
        listening.serve(follow, given.host, given.port, given.no_token, journal)


def export(given: Namespace) -> None:
    """Run `rarefold export`: write a folder that serves the model on another machine."""
    from rarefold.serving.service import export

    chosen = _choose_model(given)
    export.export(chosen.path, chosen.trusted, given.folder)
    print(f"Wrote {given.folder}. Its README.md says how to serve the model.")
