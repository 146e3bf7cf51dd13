"""Bad input gets a message that names the cause."""

import numpy as np
import pytest

import fastuq as fq
from fastuq.postprocess import Emos
from tests.postprocess import histories


@pytest.fixture
def pair():
    return histories.rain(days=80)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "family must be 'auto' or 'normal' or 'logistic'"),
        ({"loss": "mse"}, "loss must be 'crps' or 'log'"),
        ({"transform": np.sqrt}, "transform must be None or 'sqrt'"),
        ({"censor": 0}, "censor must be a pair of bounds"),
        ({"truncate": (1, 1)}, "lower < upper"),
        ({"censor": (np.nan, None)}, "lower < upper"),
        ({"censor": (0, None), "truncate": (0, None)}, "exclude each other"),
        ({"censor": (-1, None), "transform": "sqrt"}, "do not suit square roots"),
        ({"seasonal": "yes"}, "seasonal must be 'auto', True or False"),
        ({"refits": 1}, "one refit has no spread"),
        ({"refits": 2.5}, "refits must be a whole number"),
        ({"refits": 10**6}, "refits must be at most 10,000"),
        ({"block": 0}, "block must be at least 1"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Emos(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censor": (1, None)}, "obs holds 0, which is beyond the bound 1 that censor="),
        ({"truncate": (None, 2)}, "beyond the bound 2 that truncate="),
        ({"offsets": True}, "offsets are for pooled points"),
        ({"refits": 5, "block": 30}, "blocks of 30 cut 80 cases into fewer than 3"),
    ],
)
def test_options_that_do_not_suit_the_data(pair, options, message):
    with pytest.raises(ValueError, match=message):
        Emos(**options).fit(fq.Samples(pair[0]), pair[1], dim="time")


def test_negative_values_under_the_root(pair):
    x, y = pair
    model = Emos(transform="sqrt").fit(fq.Samples(x), y, dim="time")
    before = model.coefficients
    with pytest.raises(ValueError, match=r"obs holds -0\.5.* transform="):
        model.fit(fq.Samples(x), y - 0.5, dim="time")
    with pytest.raises(ValueError, match="the forecast holds negative values"):
        model.fit(fq.Samples(x - 0.5), y, dim="time")
    with pytest.raises(ValueError, match="the forecast holds negative values"):
        model.predict(fq.Samples(x - 0.5))
    assert model.coefficients.identical(before)


def test_dry_days_on_a_truncation_bound(pair):
    x, y = pair
    y[:, 0] += 0.1
    with pytest.warns(RuntimeWarning, match="3 of 4 fit.s. give NaN, since over 10% .* censor="):
        model = Emos(truncate=(0, None)).fit(fq.Samples(x), y, dim="time")
    median = fq.quantile(model.predict(fq.Samples(x)), 0.5)
    assert list(median.notnull().all("time")) == list(median.notnull().any("time")) == [1, 0, 0, 0]


def test_saving_before_fitting(tmp_path):
    with pytest.raises(ValueError, match="not fitted yet"):
        Emos().save(tmp_path / "fit.nc")


def test_too_few_cases(pair):
    x, y = pair
    with pytest.raises(ValueError, match="too few cases to fit on, 7 at most"):
        Emos().fit(fq.Samples(x[:7]), y[:7], dim="time")
    with pytest.raises(ValueError, match="no case has both"):
        Emos().fit(fq.Samples(x), y * np.nan, dim="time")


def test_collinear_features(pair):
    x, y = pair
    u = y.copy(data=np.random.default_rng(1).normal(size=y.shape)).drop_attrs()
    for bad in (3 * u - 1, 2 * x.mean("member"), u[0].drop_vars("time")):
        with pytest.raises(ValueError, match="the feature 'v' is constant, or collinear"):
            Emos("normal").fit(fq.Samples(x), y, dim="time", features={"u": u, "v": bad})
    u[:, 0] = 1
    with pytest.warns(RuntimeWarning, match="in 1 of 4 fit.s., which leave it out"):
        model = Emos().fit(fq.Samples(x), y, dim="time", features={"u": u})
    assert (model.coefficients[0, 4:] == 0).all()


def test_unsuitable_forecasts(pair):
    x, y = pair
    with pytest.raises(TypeError, match="not Band"):
        Emos().fit(fq.Band(y, y), y, dim="time")
    with pytest.raises(TypeError, match="square roots need Samples or a point forecast"):
        Emos(transform="sqrt").fit(fq.Normal(y, 1.0), y, dim="time")
    with pytest.raises(ValueError, match="seasonal terms need dates"):
        Emos(seasonal=True).fit(fq.Samples(x.values), y.values, dim=0)


def test_another_grid_units_or_type_at_predict(pair):
    x, y = (array.rename(station="lat").assign_coords(lat=[50.0, 51, 52, 53]) for array in pair)
    with pytest.raises(ValueError, match="not fitted yet"):
        Emos().predict(fq.Samples(x))
    model = Emos().fit(fq.Samples(x), y, dim="time")
    with pytest.raises(ValueError, match="lat"):
        model.predict(fq.Samples(x.assign_coords(lat=x.lat + 0.5)))
    with pytest.raises(ValueError, match=r"'mm'.*'m'"):
        model.predict(fq.Samples(x.assign_attrs(units="m")))
    with pytest.raises(ValueError, match="of type Samples"):
        model.predict(x.mean("member"))
    with pytest.raises(ValueError, match=r"Emos\(refits=20\)"):
        model.predict_refits(fq.Samples(x))
    with pytest.raises(AttributeError, match="family is fixed"):
        model.family = "logistic"


ROOTS = {"censor": (0, None), "transform": "sqrt"}


def test_the_observations_as_a_feature(pair):
    x, y = pair
    y[:, 0] = 0
    with pytest.warns(RuntimeWarning) as warned:
        Emos("normal").fit(fq.Samples(x), y, dim="time", features={"u": 2 * y})
    assert any(
        "3 of 4 fit(s) give NaN, since the predictors" in str(each.message) for each in warned
    )


def test_more_regressions_than_memory_could_hold():
    x = np.broadcast_to(np.arange(3, dtype="f4")[:, None], (3, 200_000))
    with pytest.raises(ValueError, match="2,000,200,000 regressions"):
        Emos(refits=10_000).fit(x, x, dim=0)
