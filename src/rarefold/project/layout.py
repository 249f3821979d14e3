"""Where a project keeps things, and its parameters."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from rarefold._core.errors import Busy, RarefoldError, require_format
from rarefold._core.files import write_text
from rarefold.model.live import HISTORY, MODEL

# Imported where it is used, so that a run can start its worker first.
if TYPE_CHECKING:
    from rarefold.parameters.params import Params

STAGES = ("validate", "split", "impute", "manifold-augment", "oversample", "train", "evaluate")


def stage_module(stage: str) -> str:
    return f"rarefold.project.run.stages.{stage.replace('-', '_')}"


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls, start: str | Path = ".") -> Self:
        """The project that holds the folder `start`."""
        here = Path(start).resolve()
        for folder in (here, *here.parents):
            if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder)
        raise RarefoldError(
            f"{here} is not in a project: there is no params.yaml with a dvc.yaml beside it. "
            "Change to a project's folder, or make one with `rarefold init`."
        )

    @property
    def state(self) -> Path:
        return self.root / ".rarefold"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def batches(self) -> Path:
        return self.root / "data/batches"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def history(self) -> Path:
        return self.models / HISTORY

    @property
    def model(self) -> Path:
        """A copy of the live version's model."""
        return self.models / MODEL

    @property
    def trained(self) -> Path:
        """The train stage's output, which DVC deletes before the stage runs."""
        return self.interim("train") / "model.skops"

    def interim(self, stage: str) -> Path:
        return self.root / "data/interim" / stage

    def suite(self, name: str) -> Path:
        return self.root / f"expectations/{name}.json"

    def check_report(self, name: str) -> Path:
        return self.reports / f"checks/{name}.json"

    def params(self, overrides: dict[str, Any] | None = None) -> "Params":
        from rarefold.parameters.params import FORMAT, parse_params

        path = self.root / "params.yaml"
        # DVC reads YAML 1.2, as ruamel does and PyYAML does not.
        given = _parse_yaml(YAML(typ="safe", pure=True), path)
        if isinstance(given, dict):
            require_format(path, given.get("format", FORMAT), FORMAT)
        params = parse_params(given)
        params = params.changed(overrides) if overrides else params
        compared = [*params.compare.imputers, *params.compare.samplers, *params.compare.classifiers]
        if params.class_paths() or any("." in name for name in compared):
            self.allow_own_modules()
        return params

    def allow_own_modules(self) -> None:
        # Last, so that a folder of the project's never hides an installed package.
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))

    def edit_params(self, changes: dict[str, Any]) -> None:
        path = self.root / "params.yaml"
        write_text(path, edited_params(path, changes))

    @contextmanager
    def lock(self, wait: float = 0, name: str = "run") -> Iterator[None]:
        """Hold the project. The system frees the lock if the process is killed."""
        self.state.mkdir(exist_ok=True)
        lock = FileLock(self.state / f"{name}.lock")
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise Busy(
                f"Another run is using {self.root}. Try again when it has finished."
            ) from None
        try:
            yield
        finally:
            lock.release()


def edited_params(path: Path, changes: dict[str, Any]) -> str:
    """The file's text with new values at dotted keys, and its comments kept."""
    from rarefold.parameters.params import assign

    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4_096
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    inline = {key: _inline(value) for key, value in changes.items()}
    yaml.dump(assign(_parse_yaml(yaml, path), inline), text)
    return text.getvalue()


def _inline(value: Any) -> Any:
    """Lists and mappings on one line, so that the comment stays beside them."""
    if not isinstance(value, list | dict):
        return value
    styled = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    styled.fa.set_flow_style()
    return styled


def _parse_yaml(yaml: YAML, path: Path) -> Any:
    try:
        return yaml.load(path)
    except RecursionError:
        raise RarefoldError(f"{path.name} is nested too deeply to be read.") from None
    except YAMLError as error:
        raise RarefoldError(f"{path.name} is not valid YAML: {error}") from None
