"""Count the public tables at which `rarefold init` stops, given the keys that their lists imply."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments, report

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.findings import MEND, STOP
from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine

# The lists say these in words.
KEYS_BY_NAME: dict[str, dict[str, Any]] = {
    "secom": {"time": "timestamp"},
    "air_quality_raw": {
        "target": "CO(GT)",
        "cut": "top 5%",
        "time": "Date",
        "sentinels": {"*": [-200]},
    },
    "support": {"target": "hospdead"},
    "flchain": {"target": "death", "follow_up": "futime", "horizon": "1826"},
    "motor_claims": {"target": "amount", "value": True},
}


def tables(data_dir: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Yield the name, the file and the `data` keys of each table that has a label."""
    for listing in sorted(data_dir.rglob("datasets.csv")):
        for entry in pd.read_csv(listing, dtype=str, keep_default_na=False).to_dict("records"):
            name = entry["name"]
            if "job" in entry and name not in KEYS_BY_NAME:
                continue
            named = ("group", "time", "entity", "horizon", "label_delay")
            keys = {"target": "class"} | {key: entry[key] for key in named if entry.get(key)}
            if entry.get("minority"):
                keys["positive"] = [entry["minority"]]
            if "tail" in entry:
                end = "top" if entry["tail"] == "high" else "bottom"
                keys = {"target": "target", "cut": f"{end} 5%"}
            yield name, listing.parent / entry["path"], keys | KEYS_BY_NAME.get(name, {})


def found_in(path: Path, keys: dict[str, Any]) -> dict[str, str]:
    """Return what stops `init` at a table, and what it mends there."""
    params = Params().changed({f"data.{key}": value for key, value in keys.items()})
    try:
        with muted():
            findings = examine(path, params, stop=False).findings
    except RarefoldError as error:
        return {STOP: str(error), MEND: ""}
    return {
        STOP: " ".join(one.message for one in findings if one.action == STOP),
        MEND: ", ".join(one.kind for one in findings if one.action == MEND),
    }


if __name__ == "__main__":
    args = arguments(__doc__)
    found = pd.DataFrame({name: found_in(*table) for name, *table in tables(args.data_dir)}).T
    print(f"{(found[STOP] != '').sum()} of {len(found)} tables stop.")
    report(found[(found != "").any(axis=1)], args.out, "sound_tables")
