import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, command, line
from uqreg import UqregError
from uqreg.benchmark.jobs import plan_benchmark
from uqreg.benchmark.runner import run_benchmark

AWKWARD = "tests.benchmark.awkward_models.Awkward"
SCORES = ["dataset", "model", "split", "status", "log_lik", "rmse", "crps", "log_lik_gain"]


@pytest.fixture(autouse=True)
def _workers_can_import_the_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def config(folder, models, folds=3, **more):
    if not (folder / "data.csv").exists():
        X, y = line(60)
        X.assign(kind=list("uv") * 30, y=y).to_csv(folder / "data.csv", index=False)
    datasets = [{"name": "mine", "path": "data.csv", "target": "Y"}]
    text = json.dumps({"datasets": datasets, "splits": {"n": folds}, "models": models, **more})
    (folder / "run.yaml").write_text(text)
    return folder / "run.yaml"


def run(path, out="out", **options):
    ran = []
    results = run_benchmark(
        plan_benchmark(path),
        path.parent / out,
        on_outcome=lambda job, _: ran.append(job.model),
        **options,
    )
    return results, ran


def test_a_rerun_does_only_what_changed(tmp_path):
    models = {"a": {"type": "BayesianLinear"}, "b": {"type": "OLS", "formula": "~ x"}}
    first, ran = run(config(tmp_path, models))
    assert len(ran) == 9
    second, ran = run(config(tmp_path, {"a": models["a"], "c": {"type": "OLS", "formula": "~ 1"}}))
    assert ran == ["c"] * 3
    assert (
        set(second["model"])
        == set(pd.read_parquet(tmp_path / "out/predictions.parquet")["model"])
        == {"ols", "a", "c"}
    )
    pd.testing.assert_frame_equal(first[first["model"] == "a"], second[second["model"] == "a"])

    pd.read_csv(tmp_path / "data.csv").eval("y = y + 1").to_csv(tmp_path / "data.csv", index=False)
    assert len(run(tmp_path / "run.yaml")[1]) == 9
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert {"config", "versions", "seeds", "datasets", "device", "source_hash"} <= set(manifest)


def test_a_foreign_folder_is_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(UqregError, match="no run wrote"):
        run(config(tmp_path, {}), out=".")
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_test_targets_never_reach_a_fit(tmp_path):
    models = {
        "net": {"type": "DeepEnsemble", "effort": "low"},
        "near": {
            "import": "sklearn.neighbors.KNeighborsRegressor",
            "tune": {"n_neighbors": [2, 9]},
        },
        "tuned": {"type": "BayesianLinear", "tune": {"formula": ["~ x", "~ kind"]}},
        "sure": {"type": "Conformal", "model": {"type": "Stack", "models": {"a": {"type": "OLS"}}}},
        "gp": {"type": "GaussianProcess"},
        "curve": {"type": "BayesianNonlinear", "curve": "a + b * x", "start": {"a": 0, "b": 1}},
    }
    path, predictions = config(tmp_path, models, splits={"kind": "tail", "n": 1}), []
    for _ in range(2):
        assert set(run(path)[0]["status"]) == {"ok"}
        predictions.append(pd.read_parquet(tmp_path / "out/predictions.parquet"))
        data = pd.read_csv(tmp_path / "data.csv", dtype=str)
        data.loc[predictions[0]["row"].unique(), "y"] = "1e6"
        data.to_csv(tmp_path / "data.csv", index=False)
    pd.testing.assert_frame_equal(*(each[["mean", "lower", "upper"]] for each in predictions))


def test_failures_crashes_and_time_limits_cost_one_job_each(tmp_path):
    models = {
        "raises": {"import": AWKWARD, "action": "raise"},
        "crashes": {"import": AWKWARD, "action": "crash"},
        "hangs": {"import": AWKWARD, "seconds": 600},
        "fine": {"import": AWKWARD},
    }
    done = command(
        "run",
        config(tmp_path, models, splits={"kind": "random", "n": 1}, time_limit=15),
        "--out",
        tmp_path / "out",
    )
    assert done.returncode == 1
    assert "RuntimeError: on purpose" in done.stdout
    assert list(pd.read_csv(tmp_path / "out/results.csv")["status"]) == [
        "ok",
        "failed",
        "crashed",
        "timeout",
        "ok",
    ]


def test_a_killed_run_resumes_without_repeating_finished_jobs(tmp_path):
    log = tmp_path / "fits.log"
    path = config(tmp_path, {"slow": {"import": AWKWARD, "seconds": 0.3, "log": str(log)}}, folds=8)
    process = subprocess.Popen(
        [sys.executable, "-m", "uqreg", "run", path, "--out", tmp_path / "out"]
    )
    while len(list(tmp_path.glob("out/jobs/*.npz"))) < 6:
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.wait()
    finished = len(list(tmp_path.glob("out/jobs/*.npz")))
    resumed, ran = run(path)
    assert len(ran) == 16 - finished
    assert len(log.read_text().split()) <= 9  # the one in flight may have been fitted twice
    pd.testing.assert_frame_equal(resumed[SCORES], run(path, "unbroken")[0][SCORES])


def test_scores_are_the_same_on_one_worker_two_and_a_cluster_that_loses_one(tmp_path):
    distributed = pytest.importorskip("distributed")
    models = {
        "net": {"type": "DeepEnsemble", "effort": "low"},
        "glm": {"type": "BayesianGLM", "family": "student_t"},
        "slow": {"import": AWKWARD, "seconds": 1.0},
    }
    path = config(tmp_path, models)
    alone = run(path, "alone")[0][SCORES]
    pd.testing.assert_frame_equal(run(path, "two", workers=2)[0][SCORES], alone, rtol=1e-9)

    benchmark, killed = plan_benchmark(path), threading.Event()
    (tmp_path / "data.csv").unlink()  # workers can only have the rows from the client
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster:

        def kill_a_worker(*_):
            if not killed.is_set():
                killed.set()
                os.kill(cluster.workers[0].pid, 9)

        remote = run_benchmark(
            benchmark,
            tmp_path / "far",
            scheduler=cluster.scheduler_address,
            on_outcome=kill_a_worker,
        )
    pd.testing.assert_frame_equal(remote[SCORES], alone, rtol=1e-9)


@pytest.mark.parametrize(("kind", "library"), [("NGBoost", "ngboost"), ("CatBoost", "catboost")])
def test_peers_run(tmp_path, kind, library):
    pytest.importorskip(library)
    results, _ = run(config(tmp_path, {"peer": {"type": kind}}, folds=2))
    assert np.all(results["rmse"] < 2)
