"""`rarefold compare` and `rarefold benchmark` as Prefect flows."""

from pathlib import Path
from typing import Any

from prefect import flow

from rarefold.benchmark import running
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.trials import Workers
from rarefold.orchestration.tasks import show
from rarefold.project.layout import Project
from rarefold.project.run import experiments


@flow(name="rarefold-compare")
def compare(
    project: str = ".",
    overrides: dict[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    tune: bool = False,
) -> dict[str, str]:
    """Rank the candidates under `compare` in `params.yaml`, and return the winner."""
    home = Project.find(project)
    standings = experiments.compare(home, home.params(overrides), Workers(jobs, scheduler), tune)
    show("comparison", standings.table.to_dict("records"), [standings.verdict])
    return standings.winner


@flow(name="rarefold-benchmark")
def benchmark(
    out: str,
    data_dir: str | None = None,
    protocol: dict[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Run the paper's experiments, and write the results into the folder `out`.

    `protocol` takes the keys `datasets`, `samplers`, `classifiers`, `p` and `trials`.
    """
    settings = Protocol(Path(data_dir) if data_dir else None, **(protocol or {}))
    for name, table in running.benchmark(settings, Path(out), Workers(jobs, scheduler)).items():
        show(name.replace("_", "-"), table.reset_index().to_dict("records"))
