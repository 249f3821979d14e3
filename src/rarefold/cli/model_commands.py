"""The commands that use a trained model: from this project, another project or a file."""

import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rarefold._core.errors import RarefoldError, require_number, warn
from rarefold.cli.flags import given_values, reading_flags
from rarefold.model.live import live_file
from rarefold.project.layout import Project


@dataclass
class Chosen:
    path: Path
    trusted: list[str]
    project: Project | None = None


def _chosen(given: Namespace, quietly: bool = False) -> Chosen:
    """The model that --model names, or the live version of a project."""
    if given.trust and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if given.model is not None and not given.model.is_dir():
        return Chosen(live_file(given.model), given.trust)
    from rarefold.project.recipe import with_settings
    from rarefold.project.versions.reading import current_model, notices, read_record

    project, trusted = Project.find(given.model or "."), list(given.trust)
    record = read_record(project)
    # Only the user's own project speaks for them, and not one that --model points to.
    if given.model is None:
        with suppress(RarefoldError):  # a slip in params.yaml must not stop the scoring
            trusted += (params := project.params()).trusted_types()
            if record.live:
                trusted += with_settings(params, record.live["recipe"]["settings"]).trusted_types()
        if trusted:
            project.allow_own_modules()
    for notice in [] if quietly else notices(project, record):
        warn(notice)
    return Chosen(current_model(project, record), trusted, project)


def predict(given: Namespace) -> None:
    from rarefold.model.live import number_of
    from rarefold.serving.scoring.monitoring import note_scored
    from rarefold.serving.scoring.predict import predict_file

    chosen, names = _chosen(given), ("id", "threshold", "top", "explain", "jobs", "scheduler")
    options, version = reading_flags(given) | given_values(given, *names), number_of(chosen.path)
    if chosen.project:
        options["afterwards"] = partial(
            note_scored, chosen.project, chosen.path, version, given.file
        )
    rows = predict_file(
        chosen.path, given.file, given.output, chosen.trusted, given.strict, **options
    )
    if given.output:
        print(
            f"Wrote {rows:,} predictions to {given.output}"
            + (f", by version {version}." if version else ".")
        )


def evaluate(given: Namespace) -> None:
    from rarefold.model.model_file import load_model
    from rarefold.parameters.params import Evaluate
    from rarefold.schema.targets.metrics import headline
    from rarefold.serving.scoring.cohort import evaluate_file

    chosen = _chosen(given)
    wanted = chosen.project.params().evaluate if chosen.project else Evaluate()
    if chosen.project and given.out.resolve() == chosen.project.reports:
        raise RarefoldError(f"{given.out} holds the project's own report. Name another --out.")
    wanted = wanted.model_copy(update=given_values(given, "by"))
    model, folder = load_model(chosen.path, chosen.trusted), chosen.path.parent
    metrics = evaluate_file(model, folder, given.file, given.out, wanted, **reading_flags(given))
    print(f"On {given.file.name}: {headline(metrics)}. The report is {given.out / 'report.html'}.")


def serve(given: Namespace) -> None:
    from rarefold.serving.service import listening
    from rarefold.serving.service.served import Following

    def find() -> tuple[Path, list[str]]:
        now = _chosen(given, quietly=True)
        return now.path, now.trusted

    def follow() -> Following:
        project = _chosen(given).project
        return Following(project.model if project else given.model, find)

    require_number("--port", given.port, 0, 65_535)
    listening.serve(follow, given.host, given.port, given.no_token)


def export(given: Namespace) -> None:
    from rarefold.serving.service import export

    chosen = _chosen(given)
    export.export(chosen.path, chosen.trusted, given.folder)
    print(f"Wrote {given.folder}. Its README.md says how to serve the model.")
