"""Compare the scored rows with the report, once: `python flows/monitor.py`."""

from rarefold.orchestration.monitoring import monitor
from rarefold.orchestration.server import run_once

if __name__ == "__main__":
    raise SystemExit(run_once(monitor))
