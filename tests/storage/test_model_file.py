import contextlib
import json
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as s
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

import uqreg
from tests.support import each_estimator, line, python
from uqreg import OLS, PointModel, UqregError
from uqreg.storage import model_file, parts

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = sorted(int(folder.name[1:]) for folder in FIXTURES.glob("v*"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "ols.uqreg"
    OLS(formula="~ x + I(x**2)").fit(*line(20)).save(path)
    return path


def rewritten(path, out, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out, "w", compression) as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data.decode()) if name == "model.json" else data)
    return out


@pytest.mark.parametrize("version", RELEASED)
def test_files_of_every_version_predict_as_they_did_without_jax(version, tmp_path):
    folder = FIXTURES / f"v{version}"
    code = """
import sys, pathlib, pandas as pd, uqreg
folder = pathlib.Path(sys.argv[1])
rows = pd.read_csv(folder / "rows.csv")
paths = sorted(folder.glob("*.uqreg"))
frames = {path.stem: uqreg.load(path).predict_dist(rows).to_frame() for path in paths}
pd.concat(frames).to_csv(sys.argv[2])
assert "jax" not in sys.modules and "numpyro" not in sys.modules
"""
    python(code, folder, tmp_path / "now.csv")
    now, then = (
        pd.read_csv(path, index_col=[0, 1])
        for path in (tmp_path / "now.csv", folder / "expected.csv")
    )
    assert list(now.index) == list(then.index)
    assert (now - then).abs().le(0.01 * then["std"], axis=0).all(axis=None)


@each_estimator()
def test_a_file_holds_no_training_rows(make, tmp_path):
    sizes = []
    for count in (1_100, 4_400):
        X, y = line(count)
        make().fit(X, y).save(tmp_path / "model")
        data = (tmp_path / "model").read_bytes()
        assert not any(value.tobytes() in data for value in y)
        sizes.append(len(data))
    assert sizes[1] < 1.02 * sizes[0]


def test_summaries_and_several_targets_survive(tmp_path):
    X, y = line(30)
    model = OLS(cov_type="HC3").fit(X, np.column_stack([y, -y]))
    model.save(tmp_path / "model")
    loaded = uqreg.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    pd.testing.assert_frame_equal(
        loaded.estimators_["y1"].summary(), model.estimators_["y1"].summary()
    )


def test_damaged_foreign_newer_and_oversized_files_are_named(saved, tmp_path, monkeypatch):
    path, data = tmp_path / "model", saved.read_bytes()
    for content, words in [
        (data[:-30], "truncated"),
        (b"", "not a uqreg"),
        (b"a,b\n1,2\n", "not a uqreg"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UqregError, match=words):
            uqreg.load(path)
    with pytest.raises(UqregError, match=r"version 99.*Upgrade"):
        uqreg.load(
            rewritten(saved, path, lambda text: text.replace('"version": 2', '"version": 99'))
        )
    with pytest.raises(UqregError, match="not compressed"):
        uqreg.load(rewritten(saved, path, str, zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(UqregError, match="limit"):
        uqreg.load(saved)


def test_a_file_cannot_name_other_classes_or_run_code(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UqregError, match="damaged"):
        uqreg.load(rewritten(saved, "a", lambda text: text.replace('"LeastSquares"', '"Popen"')))
    code = json.dumps("__import__('os').mkdir('ran')")
    with pytest.raises(UqregError):
        uqreg.load(rewritten(saved, "b", lambda text: text.replace('"I(x**2)"', code))).predict(
            line(3)[0]
        )
    assert not Path("ran").exists()


@settings(max_examples=200)
@given(
    s.floats(0, 1), s.sampled_from(["", "[", '"', "null", "-1", "{}", "9" * 30]), s.integers(0, 12)
)
def test_any_edit_loads_or_gives_our_error(saved, where, insert, cut):
    def change(text):
        at = int(where * len(text))
        return text[:at] + insert + text[at + cut :]

    with contextlib.suppress(UqregError):
        assert isinstance(uqreg.load(rewritten(saved, saved.with_suffix(".edited"), change)), OLS)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, error):
    path = tmp_path / "model"
    path.write_bytes(b"old")

    def fail(*_):
        raise error

    monkeypatch.setattr(zipfile.ZipFile, "writestr", fail)
    with pytest.raises(type(error)):
        OLS().fit(*line(9)).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_outside_models_cannot_be_saved(tmp_path):
    with pytest.raises(UqregError, match="cannot be saved"):
        PointModel(Ridge()).fit(*line(20)).save(tmp_path / "model")


def test_every_tag_names_one_class():
    homes = [home for module in parts._MODULES for home in module.TAGS.values()]
    assert len(homes) == len(set(homes)) == len(parts.TAGS)
    assert all(isinstance(resolve_name(home), type) for home in parts.TAGS.values())


def test_the_fixtures_of_this_version_hold_every_part():
    paths = (FIXTURES / f"v{model_file.VERSION}").glob("*.uqreg")
    text = "".join(zipfile.Path(path, "model.json").read_text() for path in paths)
    assert [tag for tag in parts.TAGS if f'"{tag}"' not in text] == []


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UqregError, match=r"absent\.uqreg: there is no such file"):
        uqreg.load(tmp_path / "absent.uqreg")
