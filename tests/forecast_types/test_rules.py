"""How rules describe themselves, and the parameters that they refuse."""

import numpy as np
import pytest

import fastuq as fq


@pytest.mark.parametrize(
    ("inner", "name", "title", "power"),
    [
        ("crps", "crps", "continuous ranked probability score", 1),
        ("squared_error", "squared_error", "squared error", 2),
        ("log", "log", "log score", 0),
        (fq.Energy(0.5), "energy", "energy score", 0.5),
        (fq.GaussianKernel(2.0), "gaussian", "Gaussian kernel score", 0),
    ],
)
def test_a_wrapper_describes_the_rule_inside(inner, name, title, power):
    rule = fq.Marginal(inner)
    assert repr(rule) == f"Marginal(rule={inner!r})"
    assert (rule.name, rule.title) == (f"marginal_{name}", f"marginal {title}")
    assert rule.unit_power == power


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fq.GaussianKernel(np.float32(0)), "gamma must be positive"),
        (lambda: fq.Variogram(0), "p must be positive"),
        (lambda: fq.Energy(True), "beta must be a number"),
        (lambda: fq.Marginal(fq.Variogram()), "no Marginal form"),
        (lambda: fq.ThresholdWeighted(fq.Marginal("log"), 0), "needs a kernel rule"),
        (lambda: fq.ThresholdWeighted("crps", 2, 1), "lower must be below upper"),
        (lambda: fq.ThresholdWeighted(fq.ThresholdWeighted("crps", 0), "1mm"), "a single"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
