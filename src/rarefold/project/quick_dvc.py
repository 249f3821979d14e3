"""`python -m dvc`, without the work that a run of a few seconds would notice."""

import gc
import sys
from copy import deepcopy
from typing import Any

from ruamel.yaml import YAML


def parse_each_text_once() -> None:
    """DVC parses `params.yaml` five times for each stage that it runs."""
    load, parsed = YAML.load, dict[str, Any]()

    def remembering(self: YAML, stream: Any) -> Any:
        if self.typ != ["safe"] or not isinstance(stream, str):
            return load(self, stream)
        if stream not in parsed:
            parsed[stream] = load(self, stream)
        return deepcopy(parsed[stream])

    YAML.load = remembering  # type: ignore[method-assign]


if __name__ == "__main__":
    gc.set_threshold(100_000)
    parse_each_text_once()
    from dvc.cli import main

    # The first argument is the word "dvc", by which people find this process.
    status = main(sys.argv[2:])
    gc.freeze()  # or the exit would collect it all
    sys.exit(status)
