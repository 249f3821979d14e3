"""The commands that use a trained model: from this project, another project or a file."""

from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from rarefold._core.errors import RarefoldError, require_number, warn
from rarefold.cli.flags import given_values, reading_flags

if TYPE_CHECKING:
    from rarefold.serving.opening import ModelSource


def _source(flags: Namespace) -> "ModelSource":
    """Return what --model and --trust name, and warn if its model may not be the one expected."""
    from rarefold.serving.opening import ModelSource

    source = ModelSource.named(flags.model, flags.trust)
    for notice in source.notices():
        warn(notice)
    return source


def predict(given: Namespace) -> None:
    """Run `rarefold predict`: score a file, and log it in the model's project if there is one."""
    from rarefold.serving.scoring.outbox import note_scored
    from rarefold.serving.scoring.predict import predict_file

    source = _source(given)
    options = reading_flags(given)
    options |= given_values(given, "id", "by", "threshold", "top", "explain", "jobs", "scheduler")
    options |= given_values(given, "quantiles", "above")
    with source.journal(given.journal, given.dry_run, given.replace) or nullcontext() as journal:
        scorer = source.open(journal)
        if source.project and not given.dry_run:
            options["afterwards"] = partial(note_scored, source.project, scorer, given.file)
        n_rows = predict_file(scorer, given.file, given.output, given.strict, **options)
    if given.output:
        version = scorer.model.version
        ending = f", by version {version}." if version else "."
        print(f"Wrote {n_rows:,} predictions to {given.output}{ending}")


def evaluate(given: Namespace) -> None:
    """Run `rarefold evaluate`: write a report on a labelled file, without fitting anything."""
    from rarefold.evaluation.unseen import headline_with_unseen
    from rarefold.parameters.params import Evaluate
    from rarefold.serving.scoring.cohort import evaluate_file

    source = _source(given)
    settings = source.project.params().evaluate if source.project else Evaluate()
    if source.project and given.out.resolve() == source.project.reports:
        raise RarefoldError(f"{given.out} holds the project's own report. Name another --out.")
    settings = settings.model_copy(update=given_values(given, "by"))
    options = reading_flags(given) | {"independent": given.independent}
    metrics = evaluate_file(source.open(), given.file, given.out, settings, given.events, **options)
    found = headline_with_unseen(metrics)
    print(f"On {given.file.name}: {found}. The report is {given.out / 'report.html'}.")


def serve(given: Namespace) -> None:
    """Run `rarefold serve`: answer HTTP requests with whichever model is live at the time."""
    from rarefold.serving.service import listening

    require_number("--port", given.port, 0, 65_535)
    source = _source(given)
    with source.journal(given.journal, given.dry_run) or nullcontext() as journal:
        listening.serve(source, given.host, given.port, given.no_token, journal, given.dry_run)


def export(given: Namespace) -> None:
    """Run `rarefold export`: write a folder that serves the model on another machine."""
    from rarefold.serving.service import export

    export.export(_source(given).open(), given.folder)
    print(f"Wrote {given.folder}. Its README.md says how to serve the model.")
