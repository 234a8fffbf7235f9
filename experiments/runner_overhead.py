"""What the benchmark runner adds to each job, and whether its memory grows over 2,000 of them."""

import json
import resource
import tempfile
from pathlib import Path

import pandas as pd
from common import Experiment, show, timed

from uqreg.benchmark.jobs import plan_benchmark
from uqreg.benchmark.runner import run_benchmark


def overhead(jobs: int) -> dict[str, float]:
    """Run OLS on many splits through the runner, and then the same jobs directly."""
    config = {
        "datasets": [{"name": "linear", "source": "generated", "rows": 200}],
        "splits": {"kind": "random", "n": jobs},
    }
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.yaml").write_text(json.dumps(config))
        benchmark = plan_benchmark(folder / "run.yaml")

        def note_memory(*_: object) -> None:
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024)

        through, _ = timed(lambda: run_benchmark(benchmark, folder / "out", on_outcome=note_memory))
    direct, _ = timed(lambda: [job.run(benchmark.data["linear"]).status for job in benchmark.jobs])
    return {
        "added_ms": 1_000 * (through - direct) / jobs,
        "mb_after_a_tenth": peaks[jobs // 10],
        "mb_at_the_end": peaks[-1],
    }


if __name__ == "__main__":
    run = Experiment(__file__, __doc__)
    show("The runner", pd.DataFrame([run.measure(overhead, jobs=500 if run.quick else 2_000)]))
