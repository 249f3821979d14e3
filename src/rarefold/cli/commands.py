"""One function for each subcommand, which takes the parsed flags as `given`.

Each imports what it needs when it runs, so that the other subcommands start quickly.
"""

import json
from argparse import Namespace

from rarefold._core.errors import CheckFailed, RarefoldError, require_choice, require_number, warn
from rarefold.cli import display
from rarefold.cli.flags import data_keys, given_values, reading_flags
from rarefold.cli.model_commands import evaluate, export, predict, serve
from rarefold.project.layout import STAGES, Project

__all__ = ["evaluate", "export", "predict", "serve"]


def init(given: Namespace) -> None:
    """Run `rarefold init`: create a project, for the user's table or for the demonstration."""
    from rarefold.project import scaffold

    if given.demo and (data_keys(given) or given.test):
        raise RarefoldError("--demo brings its own table, so it takes no options about columns.")
    if given.demo:
        scaffold.init_demo(given.folder)
    elif given.target is None and not (given.background or given.events or given.data.is_dir()):
        raise RarefoldError("Name the column that holds the label with --target.")
    else:
        with display.answered_by_flags():
            _, table = scaffold.init_table(given.folder, given.data, data_keys(given), given.test)
        display.print_profile(table.profile())
    print(f"Made a project in {given.folder}. Change to that folder and run `rarefold run`.")


def run(given: Namespace) -> None:
    """Run `rarefold run`: bring the pipeline's stages up to date, and publish the model."""
    from rarefold.project.run.processes import is_quiet, stage_worker

    project = Project.find()
    quiet = is_quiet(given.rest) and not given.verbose
    with project.lock(), stage_worker(project, quiet=quiet, cluster=given.cluster) as variables:
        # Imported after the worker has started, so that the two processes load side by side.
        from rarefold.project.run.running import reproduce_with
        from rarefold.project.run.verdict import closing_lines
        from rarefold.project.versions.publishing import accept_table

        if given.accept:
            accept_table(project)
        if version := reproduce_with(variables, project, *given.rest, quiet=quiet):
            print(*closing_lines(project, version), sep="\n")


def stage(given: Namespace) -> None:
    """Run `rarefold stage`: execute one stage of the pipeline, as DVC asks."""
    from rarefold.project.run import running

    require_choice("The stage", given.name, STAGES)
    running.run_stage(Project.find(), given.name)


def inspect(given: Namespace) -> None:
    """Run `rarefold inspect`: show how a file is read, and all that is found in it."""
    from rarefold.parameters.params import Params
    from rarefold.project.data.examined import examine, profile_unlabelled

    params = Params().changed(data_keys(given))
    with display.answered_by_flags():
        if given.target is not None or given.background or given.events:
            table_profile = examine(given.file, params, stop=False).profile()
        else:
            table_profile = profile_unlabelled(given.file, params)
    if given.json:
        print(json.dumps(table_profile, indent=2, ensure_ascii=False))
    else:
        display.print_profile(table_profile)


def compare(given: Namespace) -> None:
    """Run `rarefold compare`: rank candidate methods, and with --apply adopt the winner."""
    from rarefold.evaluation.trials import Workers
    from rarefold.project.run import experiments

    project = Project.find()
    methods = given_values(given, "imputers", "samplers", "classifiers")
    if (given.tune and methods) or (given.budget_seconds is not None and not given.tune):
        raise RarefoldError(
            "--tune searches the options of the methods in params.yaml, and --budget limits it. "
            "It takes no other methods."
        )
    flag_values = methods | given_values(given, "metric", "folds", "repeats", "budget_seconds")
    params = project.params({f"compare.{name}": value for name, value in flag_values.items()})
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
    """Run `rarefold benchmark`: repeat the paper's experiments, and print the main tables."""
    from rarefold.benchmark import running
    from rarefold.benchmark.protocol import QUICK, Protocol
    from rarefold.evaluation.trials import Workers
    from rarefold.report.page import title

    flag_values = given_values(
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
    protocol = Protocol(**(QUICK if given.quick else {}) | flag_values)
    tables = running.benchmark(protocol, given.out, Workers(given.jobs, given.scheduler))
    for name in ("overall", "table2_wins", "table1_spectra", "failures"):
        if name in tables:
            print(f"\n{title(name)}\n{tables[name].round(4).to_string()}")
    print(f"\nThe report is {given.out / 'report.html'}.")


def update(given: Namespace) -> None:
    """Run `rarefold update`: learn from a new labelled file, and print the decision."""
    project = Project.find()
    with project.lock():
        from rarefold.project.run.running import catch_up
        from rarefold.project.versions import update

        flags = reading_flags(given)
        outcome = update.update(project, project.params(), given.file, given.force, **flags)
        print(*outcome.lines(), sep="\n", flush=True)
        if outcome.status == "published":
            catch_up(project)


def monitor(given: Namespace) -> None:
    """Run `rarefold monitor`: write the page on the scored rows, and say whether to act."""
    from rarefold.serving.journal.monitor import monitor as write_live_report

    project = Project.find()
    report = write_live_report(project, project.params())
    print(*report.verdict, f"The page is {project.reports / 'live.html'}.", sep="\n")
    if given.strict and report.status == "act":
        raise CheckFailed("The model has broken a promise of its report.")


def history(given: Namespace) -> None:
    """Run `rarefold history`: list the versions, the labelled batches and the scored files."""
    from rarefold.cli.history import print_history
    from rarefold.project.versions.reading import notices, read_record

    project = Project.find()
    record = read_record(project)
    print_history(project, record)
    for notice in notices(project, record):
        warn(notice)


def rollback(given: Namespace) -> None:
    """Run `rarefold rollback`: make an earlier version the live model."""
    from rarefold.project.versions.publishing import roll_back
    from rarefold.project.versions.reading import notices, read_record

    project = Project.find()
    with project.lock():
        print(f"The model is now version {roll_back(project, given.version)}.")
    for notice in notices(project, read_record(project)):
        warn(notice)


def schedule(given: Namespace) -> None:
    """Run `rarefold schedule`: serve the project's Prefect deployments until interrupted."""
    project = Project.find()
    require_number("--port", given.port, 0, 65_535)
    from rarefold.orchestration.deployments import serve_project

    serve_project(project, given.port)


def simulate(given: Namespace) -> None:
    """Run `rarefold simulate`: write a file of simulated gamma-ray spectra."""
    from rarefold.project.scaffold import write_spectra

    n_rows = write_spectra(
        given.output,
        n_samples=given.rows,
        n_channels=given.channels,
        rare_fraction=given.rare_fraction,
        labels=given.labels,
        random_state=given.seed,
    )
    print(f"Wrote {n_rows:,} simulated spectra to {given.output}.")


def journal(given: Namespace) -> None:
    """Run `rarefold journal`: list, copy or correct what the journal holds."""
    from rarefold.cli.journal import journal as act

    act(given)
