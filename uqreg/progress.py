"""Progress bars for work that turns out to take a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

_PATIENCE_SECONDS = 2.0
_screen = Lock()  # one bar at a time; the outermost task gets it


@contextmanager
def progress(label: str, total: float, verbose: bool | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports how much more of `total` is done.

    With `verbose` None, a bar appears after two seconds, in a terminal or notebook only.
    """
    if (verbose is not None and not verbose) or not _screen.acquire(blocking=False):
        yield lambda amount: None
        return
    due = time.monotonic() + (0.0 if verbose else _PATIENCE_SECONDS)
    done, show, lock = 0.0, None, Lock()

    def advance(amount: float) -> None:
        nonlocal done, show
        with lock:
            done += amount
            if show is None and time.monotonic() >= due:
                show = _open_bar(stack, label, total, forced=bool(verbose))
            if show is not None:
                show(done)

    with ExitStack() as stack:
        stack.callback(_screen.release)
        yield advance


def _open_bar(
    stack: ExitStack, label: str, total: float, *, forced: bool
) -> Callable[[float], None]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (forced or console.is_terminal or console.is_jupyter):
        return lambda done: None
    bar = stack.enter_context(Progress(console=console, transient=not forced))
    task = bar.add_task(escape(label), total=total)
    return lambda done: bar.update(task, completed=done)
