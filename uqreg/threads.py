"""Work on several cores. NumPy and compiled code both run outside the interpreter's lock."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import batched

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from uqreg.arrays import slices
from uqreg.errors import UqregError

_cores = cache(cpu_count)
_controller = cache(ThreadpoolController)
_limit, _limit_lock, _limit_users = ExitStack(), threading.Lock(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep idle BLAS threads from spinning against ours. The last user out restores the setting."""
    global _limit_users
    with _limit_lock:
        if not _limit_users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _limit_users += 1
    try:
        yield
    finally:
        with _limit_lock:
            _limit_users -= 1
            if not _limit_users:
                _limit.close()


class Cancelled(UqregError):
    """Raised in a thread whose work is no longer wanted."""


def in_threads[T, R](work: Callable[[T, Callable[[], None]], R], items: Iterable[T]) -> list[R]:
    """Map over items, a thread for each core.

    `work` gets a function to call between steps, which raises once the caller is interrupted.
    """
    stop = threading.Event()

    def check() -> None:
        if stop.is_set():
            raise Cancelled("The fit was interrupted.")

    with ThreadPoolExecutor(_cores()) as pool:
        try:
            return list(pool.map(lambda item: work(item, check), items))
        finally:
            stop.set()


def over_chunks[R](work: Callable[[slice], R], length: int, size: int) -> list[R]:
    """Apply `work` to chunks of rows, on several cores if there are enough chunks to pay for it."""
    return _over(work, list(slices(length, size)))


def _over[R](work: Callable[[slice], R], chunks: Sequence[slice]) -> list[R]:
    if len(chunks) < 3 or _cores() == 1:
        return [work(rows) for rows in chunks]
    with single_threaded_blas():
        return in_threads(lambda rows, _: work(rows), chunks)


def streamed_chunks[R](work: Callable[[slice], R], length: int, size: int) -> Iterator[R]:
    """Do as `over_chunks`, for results too large to hold more than a few of."""
    for batch in batched(slices(length, size), 3 * _cores(), strict=False):
        yield from _over(work, batch)
