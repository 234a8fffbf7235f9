"""Run a benchmark's jobs, keeping each result as it arrives."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from uqreg.benchmark.folder import Folder
from uqreg.benchmark.jobs import Benchmark, Job, Outcome
from uqreg.benchmark.workers import run_locally, run_on_cluster

_REFRESH_SECONDS = 2.0


def run_benchmark(
    benchmark: Benchmark,
    out: Path,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    on_start: Callable[[int], None] = lambda pending: None,
    on_outcome: Callable[[Job, Outcome], None] = lambda job, outcome: None,
) -> pd.DataFrame:
    """Run the jobs that `out` has no result for, and return the table of all results."""
    folder = Folder(out, benchmark)
    pending, limit = folder.pending(), benchmark.config.time_limit
    folder.start()
    on_start(len(pending))
    outcomes: Any
    if scheduler is None or not pending:
        outcomes = run_locally(pending, benchmark.data, limit, workers)
    else:
        outcomes = run_on_cluster(pending, benchmark.data, limit, scheduler)
    due = 0.0
    with closing(outcomes):
        for job, outcome in outcomes:
            folder.record(job, outcome)
            on_outcome(job, outcome)
            if (now := time.monotonic()) >= due:  # rewriting it must stay a small part of the run
                folder.write_results()
                due = time.monotonic() + max(_REFRESH_SECONDS, 20 * (time.monotonic() - now))
    return folder.finish()
