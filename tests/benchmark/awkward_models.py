"""Regressors that misbehave on purpose, for configs to import."""

import os
import time
from pathlib import Path

from sklearn.linear_model import BayesianRidge


class Awkward(BayesianRidge):
    def __init__(self, action="", seconds=0.0, log=""):
        super().__init__()
        self.action, self.seconds, self.log = action, seconds, log

    def fit(self, X, y):
        if self.action == "crash":
            os._exit(3)
        if self.action == "raise":
            raise RuntimeError("on purpose")
        time.sleep(self.seconds)
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{y.sum():.6f}\n")
        return super().fit(X, y)
