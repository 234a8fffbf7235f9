"""One Ctrl-C of speed_everywhere.py: a model, rows, columns, and the seconds into its fit."""

import json
import os
import signal
import sys
import threading
import time

from speed_cases import ESTIMATORS, table

from uqreg import BayesianGLM


def seconds_to_stop(name: str, rows: int, columns: int, after: int) -> float:
    """Interrupt a run of fits, and time the way out."""
    family = None if name in ESTIMATORS else "negative_binomial" if name == "nuts" else name
    X, y = table(rows, columns, family)
    inference = "nuts" if name == "nuts" else "auto"
    model = BayesianGLM(family=family, inference=inference) if family else ESTIMATORS[name]()
    pressed = time.perf_counter() + after
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        while time.perf_counter() < pressed + 10:
            model.fit(X, y)
    except KeyboardInterrupt:
        return time.perf_counter() - pressed
    sys.exit("The interrupt was lost.")


if __name__ == "__main__":
    print(json.dumps({"seconds": seconds_to_stop(sys.argv[1], *map(int, sys.argv[2:]))}))
