"""The quick modes of the kernel-score examples run, and find what theory or the paper says."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernel_scores"
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


@pytest.fixture
def run(data_dir, tmp_path):
    def run(script):
        command = [sys.executable, EXAMPLES / script, "--quick", "-o", tmp_path]
        environment = os.environ | {"FASTUQ_DATA": str(data_dir)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_epistemic_uncertainty_finds_the_sea(run, tmp_path):
    pytest.importorskip("cfgrib")
    assert "land points of 1617" in run("out_of_distribution.py")
    auroc = pd.read_csv(tmp_path / "ood-auroc.csv").query("model == 'ensemble'")
    assert len(auroc) == 4
    assert (auroc["epistemic map"] > 0.75).all()
    assert (auroc["epistemic, training days"] > 0.5).all()
    crps = pd.read_csv(tmp_path / "ood-crps.csv", index_col=0).land
    assert crps["all inputs"] < crps["persistence"]


def test_rules_differ_in_robustness_as_their_growth_rates_say(run, tmp_path):
    run("robustness.py")
    change = pd.read_csv(tmp_path / "robustness.csv", index_col=[0, 1, 2])["5.0"].unstack("rule")
    assert len(change) == 6
    assert (change.squared_error > 5 * change.energy).all()
    assert (change.energy > 5 * change.gaussian).all()
    assert (change.xs(5, level="members") > change.xs(25, level="members")).all(axis=None)


def test_uncertainty_ranks_errors_and_the_learner_improves(run, tmp_path):
    run("task_adaptation.py")
    gains = pd.read_csv(tmp_path / "retention.csv", index_col=[0, 1]).loc["total"]
    assert (gains.loc[["log", "energy", "gaussian"]] > 0).all(axis=None)
    learning = pd.read_csv(tmp_path / "active-learning.csv", index_col=0)
    assert learning.loc["random", "last"] < learning.loc["random", "first"]
