"""The split into epistemic and aleatoric parts, on problems with a known mean and noise.

The Gaussian process sees at most 2,000 rows. At 5,000 rows the peers get one training set.
"""

import numpy as np
import pandas as pd
from common import Experiment, show

from uqreg import DeepEnsemble
from uqreg.benchmark.peers import CatBoost, GaussianProcess
from uqreg.benchmark.problems import PROBLEMS, Sample

Z = 1.6449


def normal_frame(mean: np.ndarray, epistemic: np.ndarray, noise: np.ndarray) -> pd.DataFrame:
    """Tabulate a peer's prediction as `to_frame` does."""
    frame = pd.DataFrame({"mean": mean, "epistemic_std": epistemic, "aleatoric_std": noise})
    for prefix, sd in [("", np.hypot(epistemic, noise)), ("mean_", epistemic)]:
        frame[f"{prefix}lower"], frame[f"{prefix}upper"] = mean - Z * sd, mean + Z * sd
    return frame


def predict(model: str, problem: str, train: Sample, X: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Fit one of the three models and tabulate its predictions."""
    if model == "ensemble":
        family = "poisson" if problem == "counts" else "auto"
        return (
            DeepEnsemble(family=family, random_state=seed)
            .fit(train.X, train.y)
            .predict_dist(X)
            .to_frame()
        )
    x, new = (((each - 0.5) * 12**0.5).to_numpy() for each in (train.X, X))
    if model == "gp":
        peer = GaussianProcess(random_state=seed).fit(x, train.y)
        mean, sd = peer.predict(new, return_std=True)
        noise = np.sqrt(peer.model_.kernel_.k2.noise_level) * train.y.std()
        return normal_frame(mean, np.sqrt(np.maximum(sd**2 - noise**2, 0)), noise + 0 * mean)
    peer = CatBoost(posterior_sampling=True, random_state=seed).fit(x, train.y)
    count = min(10, (peer.model_.tree_count_ - 1) // 2)
    if count < 2:  # stopped too early for a virtual ensemble
        mean, sd = peer.predict(new, return_std=True)
        return normal_frame(mean, 0 * sd, sd)
    mean, knowledge, data = peer.model_.virtual_ensembles_predict(
        new, prediction_type="TotalUncertainty", virtual_ensembles_count=count
    ).T
    return normal_frame(mean, np.sqrt(knowledge), np.sqrt(data))


def truth(model: str, problem: str, rows: int, seed: int) -> dict[str, float]:
    """Compare a fit on a fresh training set with the truth on 1,000 new rows."""
    train, test = (
        PROBLEMS[problem].draw(rows, 1_000 + seed),
        PROBLEMS[problem].draw(1_000, 5_000 + seed),
    )
    both = predict(model, problem, train, pd.concat([test.X, test.X[:100].assign(x0=4.0)]), seed)
    frame, far = both.iloc[:1_000], both.iloc[1_000:]
    return {
        "mean_cover": np.mean(
            (frame["mean_lower"] <= test.mean) & (test.mean <= frame["mean_upper"])
        ),
        "cover": np.mean((frame["lower"] <= test.y) & (test.y <= frame["upper"])),
        "noise_error": np.median(np.abs(frame["aleatoric_std"] / test.sd - 1)),
        "error": np.sqrt(np.mean((frame["mean"] - test.mean) ** 2)),
        "epistemic": frame["epistemic_std"].mean(),
        "far_ratio": far["epistemic_std"].mean() / (frame["epistemic_std"].mean() + 1e-12),
    }


def main() -> None:
    """Average over training sets."""
    run = Experiment(__file__, __doc__, "ensemble", "gp", "catboost")
    for model in run.options.parts:
        sets = {50: 20, 500: 20, 5_000: 5} if model == "ensemble" else {500: 5}
        results = [
            run.measure(truth, model=model, problem=problem, rows=rows, seed=seed)
            for rows, count in ({500: 3} if run.quick else sets).items()
            for problem in PROBLEMS
            if problem != "pure_noise"
            for seed in range(count)
        ]
        grouped = (
            pd.DataFrame(results)
            .drop(columns=["model", "seed"])
            .groupby(["rows", "problem"], sort=False)
        )
        show(model, grouped.mean().join(grouped[["mean_cover", "cover"]].sem().add_suffix("_se")))


if __name__ == "__main__":
    main()
