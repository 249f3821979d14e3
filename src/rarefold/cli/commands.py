"""One function for each command. Each imports what it needs, so that the others start quickly."""

import json
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from rarefold.cli import display
from rarefold.errors import RarefoldError, require_choice, require_number
from rarefold.project.layout import STAGES, Project


def _given(given: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(given, name)) not in (None, [])}


def _reading(given: Namespace) -> dict[str, Any]:
    return _given(given, "decimal", "dayfirst", "sheet", "encoding")


def _data_keys(given: Namespace) -> dict[str, Any]:
    roles = ("target", "positive", "cut", "id", "text", "drop", "group", "time")
    keys = _reading(given) | _given(given, *roles, "missing", "categorical")
    keys |= {
        name: True
        for name in ("keep_case", "background", "spectra_in_columns")
        if getattr(given, name)
    }
    for column, value in given.sentinel:
        keys.setdefault("sentinels", {}).setdefault(column, []).append(value)
    return {f"data.{name}": value for name, value in keys.items()}


def init(given: Namespace) -> None:
    from rarefold.project import scaffold

    if given.demo and _data_keys(given):
        raise RarefoldError("--demo brings its own table, so it takes no options about columns.")
    if given.demo:
        scaffold.init_demo(given.folder)
    elif given.target is None and not (given.background or given.data.is_dir()):
        raise RarefoldError("Name the column that holds the label with --target.")
    else:
        from rarefold.quality.profile import profile

        _, source, schema = scaffold.init_table(given.folder, given.data, _data_keys(given))
        display.print_profile(profile(source, schema))
    print(f"Made a project in {given.folder}. Change to that folder and run `rarefold run`.")


def run(given: Namespace) -> None:
    from rarefold.stages import running

    project = Project.find()
    if version := running.run(project, *given.rest):
        print(f"The model is {project.model} (version {version}).")
        print(f"The report is {project.reports / 'report.html'}.")


def stage(given: Namespace) -> None:
    from rarefold.stages import running

    require_choice("The stage", given.name, STAGES)
    running.run_stage(Project.find(), given.name)


def predict(given: Namespace) -> None:
    from rarefold.scoring.predict import predict_file
    from rarefold.versions.publishing import current_model

    model, trusted = given.model, given.trust
    if model is None or model.is_dir():
        project = Project.find(model or ".")
        # Only the user's own project speaks for them, and not one that --model points to.
        if model is None:
            with suppress(RarefoldError):  # a slip in params.yaml must not stop the scoring
                trusted = [*trusted, *project.params().trusted_types()]
        model = current_model(project)
    if given.trust:
        sys.path.append(str(Path.cwd()))
    options = _reading(given) | _given(given, "id")
    rows = predict_file(model, given.file, given.output, trusted, given.strict, **options)
    if given.output:
        print(f"Wrote {rows:,} predictions to {given.output}.")


def inspect(given: Namespace) -> None:
    from rarefold.parameters.params import Params
    from rarefold.project.rows import read_data
    from rarefold.quality.profile import profile
    from rarefold.schema.infer import infer_schema

    labelled = given.target is not None or given.background
    source = read_data(given.file, Params().changed(_data_keys(given)).data, labelled)
    found = profile(source, infer_schema(source) if labelled else None)
    if given.json:
        print(json.dumps(found, indent=2, ensure_ascii=False))
    else:
        display.print_profile(found)


def compare(given: Namespace) -> None:
    from rarefold.evaluation.engine import Workers
    from rarefold.project import experiments

    project = Project.find()
    methods = _given(given, "imputers", "samplers", "classifiers")
    if (given.tune and methods) or (given.budget_seconds is not None and not given.tune):
        raise RarefoldError(
            "--tune searches the options of the methods in params.yaml, and --budget limits it. "
            "It takes no other methods."
        )
    chosen = methods | _given(given, "metric", "folds", "repeats", "budget_seconds")
    params = project.params({f"compare.{name}": value for name, value in chosen.items()})
    workers = Workers(given.jobs, given.scheduler)
    standings = experiments.compare(project, params, workers, given.tune)
    display.print_standings(standings)
    print(f"The report is {project.reports / 'compare/report.html'}.")
    if given.apply and not standings.changes:
        print("params.yaml is unchanged.")
    elif given.apply:
        with project.lock():
            project.edit_params(standings.changes)
        changes = ", ".join(f"{key}: {value}" for key, value in standings.changes.items())
        print(f"Set {changes}. Now run `rarefold run`.")


def benchmark(given: Namespace) -> None:
    from rarefold.benchmark.protocol import QUICK, Protocol
    from rarefold.evaluation.engine import Workers
    from rarefold.project import experiments
    from rarefold.report.experiments import title

    chosen = _given(
        given,
        "data_dir",
        "datasets",
        "samplers",
        "classifiers",
        "p",
        "trials",
        "spectra_rows",
        "seed",
    )
    protocol = Protocol(**(QUICK if given.quick else {}) | chosen)
    tables = experiments.benchmark(protocol, given.out, Workers(given.jobs, given.scheduler))
    for name in ("overall", "table2_wins", "table1_spectra", "failures"):
        if name in tables:
            print(f"\n{title(name)}\n{tables[name].round(4).to_string()}")
    print(f"\nThe report is {given.out / 'report.html'}.")


def update(given: Namespace) -> None:
    project = Project.find()
    with project.lock():
        from rarefold.versions import update

        print(
            *update.update(project, project.params(), given.file, **_reading(given)).lines(),
            sep="\n",
        )


def history(given: Namespace) -> None:
    from rarefold.versions.publishing import History

    published = History(Project.find())
    display.print_history(published.versions, published.current)


def rollback(given: Namespace) -> None:
    from rarefold.versions.publishing import History

    project = Project.find()
    with project.lock():
        print(f"The model is now version {History(project).roll_back(given.version)}.")


def schedule(given: Namespace) -> None:
    project = Project.find()
    require_number("--port", given.port, 0, 65_535)
    from rarefold.orchestration.deployments import serve_project

    serve_project(project, given.port)


def simulate(given: Namespace) -> None:
    from rarefold.project.scaffold import write_spectra

    rows = write_spectra(
        given.output,
        n_samples=given.rows,
        n_channels=given.channels,
        rare_fraction=given.rare_fraction,
        labels=given.labels,
        random_state=given.seed,
    )
    print(f"Wrote {rows:,} simulated spectra to {given.output}.")
