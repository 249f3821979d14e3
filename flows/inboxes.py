"""Learn from one inbox and score the other, once: `python flows/inboxes.py`."""

from rarefold.orchestration.inboxes import score, update
from rarefold.orchestration.server import run_once

if __name__ == "__main__":
    raise SystemExit(run_once(update, score))
