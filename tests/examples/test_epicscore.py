"""The quick modes of examples/epicscore, run as a user runs them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "epicscore"


def run(script, folder, data=""):
    command = [sys.executable, EXAMPLES / f"{script}.py", "--quick", "-o", folder]
    environment = os.environ | {"FASTUQ_DATA": str(data), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    (results,) = (folder / "epicscore-quick").glob("*.csv")
    assert "| linear |" in results.with_suffix(".md").read_text(encoding="utf-8")
    return pd.read_csv(results)


def test_quantile_context(tmp_path, data_dir):
    pytest.importorskip("catboost")
    scores = run("quantile_context", tmp_path, data=data_dir).set_index("method").interval_score
    independent = {"cqr": 19.662, "cqr_r": 19.661, "uacqr_s": 18.995, "uacqr_p": 20.931}
    assert scores[list(independent)].to_dict() == pytest.approx(independent, abs=1e-3)
    assert scores["gp"] < scores["cqr"]


def test_regression_context(tmp_path, data_dir):
    pytest.importorskip("torch")
    results = run("regression_context", tmp_path, data=data_dir).set_index("method")
    assert list(results.index) == ["split", "weighted", "mondrian", "linear", "gp"]
    assert results.coverage.between(0.82, 0.98).all()
    assert results.width_ratio["split"] == pytest.approx(1)


@pytest.mark.parametrize("rows", [51, 120], ids=["a lone last row", "several batches"])
def test_only_the_papers_network_predicts_at_random(rows):
    pytest.importorskip("torch")
    network = runpy.run_path(str(EXAMPLES / "network.py"))
    X = np.random.default_rng(0).normal(size=(rows, 2))
    for paper in (False, True):
        model = network["Regressor"](2, 0, 3, network["Habits"](paper, paper, paper))
        model.fit(X, X.sum(axis=1))
        first, second = model.predict(X), model.predict(X)
        assert np.isfinite(first).all()
        assert np.array_equal(first, second) != paper


def test_seeds_are_the_papers_and_go_on_past_them():
    seed = runpy.run_path(str(EXAMPLES / "uci.py"))["seed"]
    assert [seed(repeat) for repeat in range(3)] == [2100288459, 1307974046, 212792963]
    assert len({seed(repeat) for repeat in range(60)}) == 60


def test_conditional_coverage(tmp_path):
    pytest.importorskip("stochtree")
    error = run("conditional_coverage", tmp_path).groupby(["method", "cases"]).error.mean()
    assert error["bart", 2000] < error["bart", 250]
    assert error["bart", 2000] < error["split", 2000] / 2


def test_a_second_run_computes_only_what_is_new(tmp_path):
    collect = runpy.run_path(str(EXAMPLES / "study.py"))["collect"]
    asked = []

    def trial(methods, repeat):
        asked.append((repeat, methods))
        return [{"method": method, "value": repeat + len(method)} for method in methods]

    collect(tmp_path / "results.csv", [{"repeat": 0}], ["a"], trial)
    results = collect(tmp_path / "results.csv", [{"repeat": 0}, {"repeat": 1}], ["a", "bb"], trial)
    assert asked == [(0, ["a"]), (0, ["bb"]), (1, ["a", "bb"])]
    assert list(results.value) == [1, 2, 2, 3]


def test_label_sets(tmp_path):
    results = run("label_sets", tmp_path).groupby("method").mean(numeric_only=True)
    assert set(results.index) == {"aps", "inclusive", "discrete", "linear", "gp"}
    assert results.coverage.between(0.91, 0.99).all()
    assert results.width.between(1, 6).all()
    assert (results.size_stratified_coverage <= results.coverage).all()
