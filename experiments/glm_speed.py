"""Effective draws per second of a whole fit, beside NumPyro's NUTS and bambi with nutpie.

Each contestant fits twice in a new process, so both the first fit and a refit are timed, without
imports. Give bambi's interpreter with --peer-python.
"""

import pandas as pd
from common import Experiment, in_new_process, show

PLAIN = ["poisson:500:10", "gaussian:5000:20", "bernoulli:5000:20", "poisson:50000:30"]
STRUCTURED = ["sleepstudy", "cbpp", "mcycle"]
LARGE = [("uqreg", "poisson:1000000:50"), ("glum", "poisson:1000000:50")]
LARGE += [("uqreg", f"{family}:200000:5:5000") for family in ("gaussian", "poisson")]


def main() -> None:
    """Time every contestant on every case."""
    run = Experiment(__file__, __doc__, "plain", "structured", "large")

    def speed(who: str, case: str) -> dict[str, float]:
        python = run.options.peer_python if who == "bambi" else None
        return in_new_process("glm_contestants.py", who, case, python=python)

    cases = PLAIN[: 3 if run.quick else 4] * run.wants("plain") + STRUCTURED * run.wants(
        "structured"
    )
    peers = ["numpyro", *(["bambi"] if run.options.peer_python else [])]
    if cases:
        table = pd.DataFrame(
            run.measure(speed, who=who, case=case)
            for case in cases
            for who in ["uqreg", *peers]
            if (who, case) != ("bambi", PLAIN[-1])  # it takes ten minutes, far longer than NumPyro
        )
        table = table.set_index(["case", "who"])
        show("Seconds, and the least bulk effective sample size", table[["first", "refit", "ess"]])
        rates = (1 / table[["first", "refit"]]).mul(table["ess"], axis=0)
        show(
            "Times the better peer",
            rates.xs("uqreg", level=1) / rates.drop("uqreg", level=1).groupby("case").max(),
        )
    if run.wants("large"):
        show(
            "Large fits",
            pd.DataFrame(run.measure(speed, who=who, case=case) for who, case in LARGE),
        )


if __name__ == "__main__":
    main()
