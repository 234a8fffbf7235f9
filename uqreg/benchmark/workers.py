"""Run jobs in processes of their own, so that a crash or a hang costs one job and no more."""

import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from concurrent.futures import TimeoutError as FutureTimeoutError
from contextlib import suppress
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from uqreg.benchmark.jobs import Job, Outcome
from uqreg.benchmark.peers import require
from uqreg.combine.contest import Data
from uqreg.compiled import use_compilation_cache
from uqreg.errors import UqregError

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_IN_FLIGHT = 256  # jobs handed out at a time, which keeps memory flat however many there are


def _start_worker(cores: Sequence[int], parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the runner decides when workers stop
    warnings.simplefilter("ignore")
    if cores and hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this alone
        os.sched_setaffinity(0, cores)
    use_compilation_cache()

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


class Slot:
    """One worker process, kept between jobs so that it compiles each model once."""

    def __init__(self, threads: int, cores: Sequence[int] = ()) -> None:
        self._threads, self._cores, self._closed = threads, cores, False
        self._pool: Any = None

    def run(self, job: Job, data: Data, time_limit: float | None) -> Outcome:
        """Run a job, replacing the process if it dies or overruns."""
        try:
            if self._pool is None and not self._closed:
                env = dict.fromkeys(_THREAD_SETTINGS, str(self._threads))
                arguments = self._cores, os.getpid()
                self._pool = ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=arguments, env=env
                )
                self._pool.submit(int).result()  # starting up is not the job's time
            return self._pool.submit(job.run, data).result(time_limit)
        except FutureTimeoutError:
            outcome = Outcome("timeout", f"It ran past the time limit of {time_limit:g} s.")
        except BrokenProcessPool:
            outcome = Outcome("crashed", "Its worker process died; it may have run out of memory.")
        self._stop()
        return outcome

    def _stop(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(kill_workers=True)

    def close(self) -> None:
        """End the process, whatever it is doing."""
        self._closed = True
        self._stop()


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    remaining = iter(jobs)
    while batch := list(itertools.islice(remaining, _IN_FLIGHT)):
        yield batch


def run_locally(
    jobs: Sequence[Job], data: Mapping[str, Data], time_limit: float | None, workers: int
) -> Iterator[tuple[Job, Outcome]]:
    """Yield outcomes as they come, from workers that share out the cores between them."""
    workers = max(1, min(workers if workers > 0 else cpu_count(), len(jobs)))
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    slots = [Slot(max(1, cpu_count() // workers), cores[at::workers]) for at in range(workers)]
    idle: queue.SimpleQueue[Slot] = queue.SimpleQueue()
    for slot in slots:
        idle.put(slot)

    def run(job: Job) -> tuple[Job, Outcome]:
        slot = idle.get()
        try:
            return job, slot.run(job, data[job.dataset], time_limit)
        finally:
            idle.put(slot)

    drivers = ThreadPoolExecutor(workers)
    try:
        for batch in _batches(jobs):
            for future in as_completed(drivers.submit(run, job) for job in batch):
                yield future.result()
    finally:
        drivers.shutdown(wait=False, cancel_futures=True)
        for slot in slots:
            slot.close()


_on_this_thread = threading.local()


def _run_on_dask_worker(job: Job, data: Data, time_limit: float | None) -> Outcome:
    if not hasattr(_on_this_thread, "slot"):
        with suppress(AssertionError):  # Dask starts its workers as daemons, which may not fork
            multiprocessing.current_process().daemon = False
        _on_this_thread.slot = Slot(threads=1)
    return _on_this_thread.slot.run(job, data, time_limit)


def run_on_cluster(
    jobs: Sequence[Job], data: Mapping[str, Data], time_limit: float | None, address: str
) -> Iterator[tuple[Job, Outcome]]:
    """Yield outcomes from a Dask cluster. Data travel with the jobs, so no disk is shared."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UqregError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client, warnings.catch_warnings():
        # As a task, unlike scattered data, a table is made again if the worker that held it dies.
        warnings.filterwarnings("ignore", "Sending large graph")
        tables = {
            name: client.submit(pickle.loads, pickle.dumps(data[name]))
            for name in {j.dataset for j in jobs}
        }
        for batch in _batches(jobs):
            futures = {
                client.submit(
                    _run_on_dask_worker, job, tables[job.dataset], time_limit, pure=False
                ): job
                for job in batch
            }
            for future in distributed.as_completed(list(futures), loop=client.loop):
                try:
                    outcome = future.result()
                except Exception as error:  # the cluster lost this job, and may still run the rest
                    outcome = Outcome("crashed", f"{type(error).__name__}: {error}"[:500])
                yield futures.pop(future), outcome
