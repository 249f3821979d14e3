"""Where a project keeps its files, and how its `params.yaml` is read and edited."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from rarefold._core.errors import Busy, RarefoldError, require_format
from rarefold._core.files import write_text
from rarefold.model.live import HISTORY, MODEL

# The parameters are imported where they are used, so that commands without them start sooner.
if TYPE_CHECKING:
    from rarefold.parameters.params import JournalKeys, Params

STAGES = ("validate", "split", "impute", "manifold-augment", "oversample", "train", "evaluate")
# Wide enough that ruamel never wraps a line of params.yaml.
YAML_WIDTH = 4_096


def stage_module(stage: str) -> str:
    """Return the dotted name of the module that implements a stage of `dvc.yaml`."""
    return f"rarefold.project.run.stages.{stage.replace('-', '_')}"


@dataclass(frozen=True)
class Project:
    """A folder with a `params.yaml` and a `dvc.yaml`, and the paths of what it contains."""

    root: Path

    @classmethod
    def find(cls, start: str | Path = ".") -> Self:
        """Return the project in the folder `start`, or in the nearest folder above it."""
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
        """Return the folder for Rarefold's own files, such as locks and library versions."""
        return self.root / ".rarefold"

    @property
    def journal(self) -> Path:
        """Return the path of the journal of scored rows, unless `journal.url` names another."""
        return self.state / "journal.db"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def batches(self) -> Path:
        """Return the folder of the labelled files that `rarefold update` has accepted."""
        return self.root / "data/batches"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def history(self) -> Path:
        """Return the path of `history.json`, which lists the versions and names the live one."""
        return self.models / HISTORY

    @property
    def model(self) -> Path:
        """Return the path of `models/model.skops`, a copy of the live version's model."""
        return self.models / MODEL

    @property
    def trained(self) -> Path:
        """Return the path of the train stage's model, which DVC deletes before that stage runs."""
        return self.interim("train") / "model.skops"

    def interim(self, stage: str) -> Path:
        """Return the folder in which a stage leaves its outputs for later stages."""
        return self.root / "data/interim" / stage

    def suite(self, name: str) -> Path:
        """Return the path of a Great Expectations suite, such as "raw" or "imputed"."""
        return self.root / f"expectations/{name}.json"

    def check_report(self, name: str) -> Path:
        """Return the path of the results of the suite of this name."""
        return self.reports / f"checks/{name}.json"

    def params(self, overrides: dict[str, Any] | None = None) -> "Params":
        """Read and validate `params.yaml`, with any `overrides` applied by dotted key.

        If the parameters name a class by its path, the project's modules become importable.
        """
        from rarefold.parameters.params import FORMAT, parse_params

        path = self.root / "params.yaml"
        content = read_yaml(path)
        if isinstance(content, dict):
            require_format(path, content.get("format", FORMAT), FORMAT)
            if isinstance(content.get("data"), dict):
                # An older project's batches and journal have its entities in lower case.
                content["data"].setdefault("exact_entities", False)
        _require_sortable_keys(content)
        params = parse_params(content)
        if overrides:
            params = params.changed(overrides)
        compared = [*params.compare.imputers, *params.compare.samplers, *params.compare.classifiers]
        if params.class_paths() or any("." in name for name in compared):
            self.allow_own_modules()
        return params

    def journal_keys(self) -> "JournalKeys":
        """Read the `journal` section alone, so that a mistake in another stops no scoring."""
        from rarefold.parameters.params import parse_params

        path = self.root / "params.yaml"
        try:
            content = dict(read_yaml(path))
        except (ValueError, TypeError):
            if re.search(rb"(?m)^ +url: *(?!null)\S", path.read_bytes()):
                raise  # the rows may belong in a shared journal
            content = {"journal": {"keep_days": None}}
        return parse_params({"journal": content.get("journal")}).journal

    def allow_own_modules(self) -> None:
        """Make the user's modules in the project's folder importable."""
        # Append, so that a folder in the project never hides an installed package.
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))

    def edit_params(self, changes: dict[str, Any]) -> None:
        """Write new values into `params.yaml` by dotted key, and keep its comments."""
        path = self.root / "params.yaml"
        write_text(path, edited_params(path, changes))

    @contextmanager
    def lock(self, wait: float = 0, name: str = "run") -> Iterator[None]:
        """Hold one of the project's file locks, or raise `Busy` after waiting `wait` seconds.

        The operating system frees the lock if the process is killed.
        """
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
    """Return a parameters file's text with new values at dotted keys, and its comments kept."""
    from rarefold.parameters.dotted_keys import assign

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = YAML_WIDTH
    # By default ruamel writes None as an empty value.
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    styled_changes = {key: _in_flow_style(value) for key, value in changes.items()}
    text = io.StringIO()
    with _naming_mistakes(path):
        content = yaml.load(path)
    yaml.dump(assign(content, styled_changes), text)
    return text.getvalue()


def _in_flow_style(value: Any) -> Any:
    """Mark a list or mapping to be written on one line, so that its comment stays beside it."""
    if not isinstance(value, list | dict):
        return value
    styled = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    styled.fa.set_flow_style()
    return styled


def _require_sortable_keys(content: Any, location: str = "") -> None:
    """Raise if a mapping mixes text keys with numbers, or has a date, which DVC cannot sort."""
    if not isinstance(content, dict):
        return
    are_numbers = all(isinstance(key, int | float) for key in content)
    for key, value in content.items():
        if not (isinstance(key, str) or are_numbers):
            raise RarefoldError(
                f"{location.rstrip('.') or 'params.yaml'} has the key {key}, which YAML does not "
                f'read as text, so DVC cannot sort it. Quote it in params.yaml: "{key}".'
            )
        _require_sortable_keys(value, f"{location}{key}.")


def read_yaml(path: Path) -> Any:
    """Return a file's plain values, as DVC reads them: by YAML 1.2, which PyYAML does not know."""
    with _naming_mistakes(path):
        return deepcopy(_parsed(path.read_bytes()))


@lru_cache(maxsize=16)  # a command reads the same parameters many times, at 30 ms each
def _parsed(content: bytes) -> Any:
    return YAML(typ="safe", pure=True).load(io.BytesIO(content))


@contextmanager
def _naming_mistakes(path: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise RarefoldError(f"{path.name} is nested too deeply to be read.") from None
    except YAMLError as error:
        raise RarefoldError(f"{path.name} is not valid YAML: {error}") from None
