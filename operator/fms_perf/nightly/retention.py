"""Raw logs are most of a store. Old ones can go; trials, results and reports stay."""

import time
from contextlib import suppress
from pathlib import Path

from fms_perf import store


def prune_logs(folder: Path, seconds: float) -> int:
    """Deletes the logs of runs that finished longer ago than this, and returns how many."""
    removed = 0
    for run in store.runs(folder):
        # An unfinished run has no result, and another process may be pruning too.
        with suppress(FileNotFoundError):
            if (run.path / "result.json").stat().st_mtime < time.time() - seconds:
                for log in run.trial_folder.rglob("*.log"):
                    log.unlink()
                    removed += 1
    return removed
