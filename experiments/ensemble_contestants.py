"""The measurements of ensemble_speed.py that need a process, or an environment, of their own."""

import json
import resource
import sys
import time

import numpy as np

Array = np.ndarray


def textbook(X: Array, y: Array, X_test: Array, y_test: Array) -> dict[str, float]:
    """Train five networks as Lakshminarayanan, Pritzel and Blundell (2017) describe."""
    import torch

    torch.manual_seed(0)
    center, scale = X.mean(axis=0), np.where(X.std(axis=0) > 1e-9, X.std(axis=0), 1)
    x, new = (torch.tensor((each - center) / scale).float() for each in (X, X_test))
    target, outputs = torch.tensor((y - y.mean()) / y.std()).float(), []
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # the first one imports a great deal
    start = time.perf_counter()
    for _ in range(5):
        network = torch.nn.Sequential(
            torch.nn.Linear(x.shape[1], 50), torch.nn.ReLU(), torch.nn.Linear(50, 2)
        )
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for rows in (rows for _ in range(40) for rows in torch.randperm(len(x)).split(100)):
            mean, raw = network(x[rows]).T
            optimiser.zero_grad()
            torch.nn.functional.gaussian_nll_loss(
                mean, target[rows], torch.nn.functional.softplus(raw)
            ).backward()
            optimiser.step()
        outputs.append(network(new).detach().numpy().T)
    seconds = time.perf_counter() - start
    means, raws = np.stack(outputs, axis=1)
    variance = (np.logaddexp(0, raws).mean(axis=0) + means.var(axis=0)) * y.var()
    squares = (y_test - y.mean() - y.std() * means.mean(axis=0)) ** 2
    return {
        "seconds": seconds,
        "nll": np.mean(np.log(2 * np.pi * variance) + squares / variance) / 2,
    }


def RealMLP(X: Array, y: Array, *_: Array) -> dict[str, float]:
    """Train one RealMLP-TD."""
    from pytabkit import RealMLP_TD_Regressor

    RealMLP_TD_Regressor(device="cpu", n_epochs=1).fit(X[:200], y[:200])  # finishes its imports
    start = time.perf_counter()
    RealMLP_TD_Regressor(device="cpu", random_state=0).fit(X, y)
    return {"seconds": time.perf_counter() - start}


def cold(X: Array, y: Array, *_: Array) -> dict[str, float]:
    """Time a first fit, JAX's import included, then the same again, then a similar shape."""
    from uqreg import DeepEnsemble

    times = {}
    for name, rows in [("first", X), ("second", X), ("similar_shape", X[:-100, :-1])]:
        start = time.perf_counter()
        DeepEnsemble(random_state=0).fit(rows, y[: len(rows)])
        times[name] = time.perf_counter() - start
    return times


def large() -> dict[str, float]:
    """Fit 500,000 rows of 90 columns whose noise has deviation 0.5."""
    from uqreg import DeepEnsemble

    rng = np.random.default_rng(0)
    X = rng.standard_normal((510_000, 90))
    y = rng.normal(np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * X[:, 3:20].sum(axis=1), 0.5)
    start = time.perf_counter()
    model = DeepEnsemble(random_state=0).fit(X[:500_000], y[:500_000])
    return {
        "seconds": time.perf_counter() - start,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "rmse": np.std(model.predict(X[500_000:]) - y[500_000:]),
    }


if __name__ == "__main__":
    contestant = {f.__name__: f for f in (textbook, RealMLP, cold, large)}[sys.argv[1]]
    print(json.dumps(contestant(*np.load(sys.argv[2]).values()), default=float))
