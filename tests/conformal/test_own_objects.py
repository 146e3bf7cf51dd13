"""Score objects and model objects of the user's own."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import EpicScore, Split
from tests.conformal.cases import archive, inside, simulate


class Absolute:
    def score(self, forecast, obs):
        return abs(obs - forecast)

    def region(self, forecast, cutoff):
        return forecast - cutoff, forecast + cutoff


class Improbable:
    """For classes along the last axis."""

    def score(self, forecast, obs):
        return -np.take_along_axis(forecast.probabilities, obs[..., None].astype(int), -1)[..., 0]

    def region(self, forecast, cutoff):
        return -forecast.probabilities <= cutoff[..., None]


class EitherSign:
    """Two pieces, around the forecast and around its negative."""

    def score(self, forecast, obs):
        return abs(abs(obs) - forecast)

    def region(self, forecast, cutoff):
        centres = np.stack([-forecast, forecast], axis=-1)
        return centres - cutoff[..., None], centres + cutoff[..., None]


class Constant:
    def __init__(self, prediction):
        self.prediction = prediction

    def fit(self, X, s):
        pass

    def predict(self, X):
        return self.prediction


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_score_object_gives_what_the_same_built_in_score_does(dtype, lazy):
    members, obs = archive(40, dtype=dtype)
    past, new = members[:30, :, 0], members[30:, :, 0]
    found, expected = (
        Split(score, alpha=[0.5, 0.1], bounds=(270.1, 290.1))
        .fit(past, obs.clip(270.1, 290.1), dim="time")
        .predict(new.chunk(time=3) if lazy else new)
        for score in (Absolute(), "absolute")
    )
    assert (found.upper.dtype, bool(found.chunks)) == (dtype, lazy)
    xr.testing.assert_allclose(found, expected, rtol=1e-14 if dtype == "f8" else 2e-7)


def test_a_score_object_for_classes():
    (past, obs), (new, later) = simulate("aps", (99,), 0), simulate("aps", (500,), 1)
    sets = Split(Improbable()).fit(past, obs, dim=0).predict(new)
    least = np.sort(past.probabilities[np.arange(99), obs])[9]
    assert_array_equal(sets.included, new.probabilities >= least)
    assert sets.defined.all()
    assert inside(sets, later).mean() > 0.8


def test_a_score_object_with_several_pieces():
    calibrator = Split(EitherSign()).fit(np.full(9, 10.0), -10 - np.arange(9.0) / 4, dim=0)
    found = calibrator.predict(np.array([5.0, np.nan]))
    assert_allclose(found, [[[-7, 3], [np.nan] * 2], [[-3, 7], [np.nan] * 2]])


def test_a_region_that_is_no_pair():
    score = Absolute()
    score.region = lambda forecast, cutoff: cutoff
    with pytest.raises(TypeError, match=r"region\(\) must return \(lower, upper\), not ndarray"):
        Split(score).fit(np.zeros(9), np.ones(9), dim=0).predict(np.zeros(2))


@pytest.mark.parametrize(
    ("prediction", "error", "message"),
    [
        (np.zeros(60), TypeError, "must return a Normal or a NormalMixture, not ndarray"),
        (fq.Normal(np.zeros(7), 1.0), ValueError, "one distribution for each of 60 rows"),
        (fq.Normal(0.0, -1.0), ValueError, "a finite sigma >= 0"),
    ],
)
def test_a_model_s_prediction_is_checked(prediction, error, message):
    with pytest.raises(error, match=message):
        EpicScore(model=Constant(prediction)).fit(*simulate("cqr", (200,), 0), dim=0)
