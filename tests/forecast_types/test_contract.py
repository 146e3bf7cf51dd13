"""Every forecast type in every consumer, with a toy type that nothing but this file knows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._base.parameters import Parameter
from fastuq._cli import main
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast, forecast_types
from fastuq._scores.forecasts.forecast import _TYPES
from fastuq._scores.forecasts.stored import from_dataset, to_dataset
from fastuq._scores.rules import Rule


class UniformView(View):
    def __init__(self, context, start, width):
        self.start, self.width = start, width

    @property
    def moments(self):
        return self.start + self.width / 2, self.width / np.sqrt(12)

    def cdf(self, y):
        return np.clip((y - self.start) / self.width, 0, 1)

    def quantile(self, level):
        return self.start + level * self.width


class Uniform(Forecast):
    KIND = "Uniform"
    PARAMETERS = (Parameter("start", "quantity"), Parameter("width", "difference", above=0))
    _VIEW = UniformView

    def __init__(self, start, width):
        self._hold(start, width)
        self._split()


del _TYPES["Uniform"]  # Other test files must not see it.


@pytest.fixture(autouse=True)
def toy_is_declared(monkeypatch):
    monkeypatch.setitem(_TYPES, "Uniform", Uniform)


CASES = 600
RNG = np.random.default_rng(0)
CENTRE = xr.DataArray(
    RNG.normal(1, 0.5, (CASES, 2)),
    coords={"time": pd.date_range("2020-01-01", periods=CASES), "site": [10, 20]},
    name="tp",
    attrs={"units": "mm"},
)
LEVELS = xr.DataArray((np.arange(50) + 0.5) / 50, dims="quantile")
CHANCE = CENTRE.copy(data=RNG.uniform(size=CENTRE.shape)).drop_attrs()


def spread_out(centre, offsets):
    return (centre + offsets).assign_attrs(centre.attrs).rename(centre.name)


def roots(centre):
    return centre.assign_attrs(units="mm^0.5")


MAKERS = {
    "Samples": lambda c: fq.Samples(spread_out(c, LEVELS.rename(quantile="member")), fair=False),
    "Normal": lambda c: fq.Normal(c, 0.7),
    "NormalMixture": lambda c: fq.NormalMixture(
        spread_out(c, xr.DataArray([0, 2], dims="term")), 0.4, "term", weights=[2, 1]
    ),
    "NormalInverseGamma": lambda c: fq.NormalInverseGamma(c, 2, 5, 1),
    "Logistic": lambda c: fq.Logistic(c, 0.7),
    "Censored": lambda c: fq.Censored(fq.Logistic(c, 0.7), 0, 3),
    "Truncated": lambda c: fq.Truncated(fq.Normal(c, 1), 0),
    "Squared": lambda c: fq.Squared(fq.Censored(fq.Normal(roots(c), 0.7), 0)),
    "Quantiles": lambda c: fq.Quantiles(spread_out(c, LEVELS).assign_coords(quantile=LEVELS)),
    "Uniform": lambda c: Uniform(c, 2),
}
# These are no distributions of a number, and serve conformal calibration alone.
CONFORMAL_ONLY = {
    "Band": lambda c: fq.Band(c - 1, c + 1),
    "Categorical": lambda c: fq.Categorical(xr.concat([c**2, 0 * c + 1], "label"), "label"),
}
every_type = pytest.mark.parametrize("kind", MAKERS)


def calibrated(kind):
    """A forecast, and observations that are drawn from it."""
    forecast = MAKERS[kind](CENTRE)
    return forecast, fq.quantile(forecast, CHANCE)


def close(found, expected, rtol=1e-12):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-14)


def test_no_type_is_left_out():
    assert {kind.KIND for kind in forecast_types()} == {*MAKERS, *CONFORMAL_ONLY, "Probabilities"}


def test_the_toy_has_the_textbook_values():
    toy = Uniform(1, 2)
    close([fq.score(toy, 2), fq.score(toy, 5), fq.entropy(toy)], [1 / 6, 8 / 3, 1 / 3])
    close(fq.entropy(toy, "squared_error"), 1 / 3)
    close(fq.decompose(Uniform([0, 2], 2), 0), [1 / 3 + 2 / 3, 1 / 3, 2 / 3])
    with pytest.raises(TypeError, match="Uniform has no density"):
        fq.score(toy, 2, "log")
    with pytest.warns(RuntimeWarning, match=r"width has 1 invalid value.*positive"):
        assert np.isnan(fq.score(Uniform(1, 0), 2))


def test_an_unknown_type_or_rule_raises():
    class Undeclared(Forecast):
        def __init__(self):
            self._hold()

    class Novel(Rule):
        _family = "novel"

    with pytest.raises(TypeError, match="KIND"):
        fq.score(Undeclared(), 1)
    for forecast in (fq.NormalInverseGamma(0, 1, 3, 1), fq.Logistic(0, 1), fq.Normal(0, 1)):
        with pytest.raises(ValueError, match=r"novel|no kernel family"):
            fq.entropy(forecast, Novel())


@every_type
def test_verbs(kind):
    forecast, obs = calibrated(kind)
    score, entropy = fq.score(forecast, obs), fq.entropy(forecast)
    assert (score.dims, score.units) == (("time", "site"), "mm")
    close(score.mean(), entropy.mean(), 0.08)
    lazy = MAKERS[kind](CENTRE.chunk(time=400))
    close(pickle.loads(pickle.dumps(fq.score(lazy, obs))), score)
    leader, *others = forecast._arrays()
    by_variable = [leader.to_dataset(name="tp"), *others]
    close(
        fq.score(forecast._blueprint.build(by_variable, forecast.dim, forecast.weights), obs).tp,
        score,
    )
    few = [MAKERS[kind](CENTRE[:5, site].drop_vars("site")) for site in (0, 1)]
    assert fq.median_heuristic(few[0]) > 0
    if kind != "NormalInverseGamma":
        parts = fq.decompose(MAKERS[kind](CENTRE[:5].drop_vars("site")), "site")
        close(parts.aleatoric, entropy[:5].mean("site"), 1e-9)
        close(parts.epistemic, fq.divergence(*few) / 2, 1e-9)
        close(fq.decompose(few).total, parts.total, 1e-9)


@every_type
def test_results_keep_the_time_window(kind):
    attrs = {"long_name": "time window of the values"}
    centre = CENTRE[:3].assign_coords(tp_window=((), "sum over 6h", attrs))
    forecast = from_dataset(to_dataset(MAKERS[kind](centre)))["tp"]
    assert fq.score(forecast, 1.0).attrs["time_window"] == "sum over 6h"
    median = fq.quantile(forecast, [0.5])
    assert median[median.attrs["window"]] == "sum over 6h"
    with pytest.raises(ValueError, match="3h"):
        fq.score(forecast, centre.assign_coords(tp_window=((), "sum over 3h", attrs)))


@every_type
def test_diagnostics_and_verify(kind):
    forecast, obs = calibrated(kind)
    assert abs(fq.diagnostics.pit_histogram(forecast, obs, bins=5) - 0.2).max() < 0.04
    close(fq.diagnostics.spread_skill(forecast, obs).ratio, 1, 0.08)
    metrics = ("crps", "bias", "brier", "pit")
    report = fq.verify(
        forecast, obs, metrics, over=("time", "site"), thresholds=[1.5], weights=None
    )
    close(report.crps, fq.score(forecast, obs).mean(), 1e-9)
    close(report.brier, ((fq.probability(forecast, above=1.5) - (obs > 1.5)) ** 2).mean(), 1e-9)
    assert abs(report.bias) < 0.15


@every_type
@pytest.mark.parametrize("score", ["absolute", "normalized", "cqr", "density"])
def test_conformal(kind, score):
    forecast, obs = calibrated(kind)
    calibrator = fq.conformal.Split(score, alpha=0.2, bounds=None)
    if (kind, score) == ("Uniform", "density"):
        with pytest.raises((TypeError, ValueError), match="Uniform"):
            calibrator.fit(forecast, obs, dim="time")
        return
    intervals = calibrator.fit(forecast, obs, dim="time").predict(forecast)
    inside = (intervals.lower <= obs) & (obs <= intervals.upper)
    covered = inside.any([dim for dim in inside.dims if dim not in obs.dims]).mean("time")
    assert covered.min() >= 0.8
    assert covered.max() < (0.81 if kind not in ("Censored", "Squared") else 0.9)


@every_type
@pytest.mark.parametrize("calibrator", ["Split", "EpicScore", "Adaptive"])
def test_default_intervals(kind, calibrator):
    forecast, obs = calibrated(kind)
    fitted = getattr(fq.conformal, calibrator)(alpha=0.2, bounds=None).fit(
        forecast, obs, dim="time"
    )
    found = fq.conformal.evaluate(fitted.predict(forecast), obs)
    ends = [
        fq.quantile(forecast, level).drop_vars("quantile", errors="ignore") for level in (0.1, 0.9)
    ]
    assert 0.75 < found.coverage < 0.92
    assert found.interval_score < 1.1 * fq.conformal.evaluate(ends, obs, alpha=0.2).interval_score


@every_type
def test_commands_read_stored_parameters_without_flags(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast, obs = calibrated(kind)
    to_dataset(forecast).to_netcdf("f.nc")
    obs.to_netcdf("o.nc")
    models = "" if kind == "NormalInverseGamma" else "--dim site"
    for line in (
        "score f.nc --obs o.nc -o score.nc",
        f"decompose f.nc {models} -o parts.nc",
        "calibrate f.nc --obs o.nc --score cqr --bounds none none --method split -o cal.nc",
        "intervals f.nc --calibration cal.nc -o intervals.nc",
        "verify f.nc --obs o.nc -o report.nc",
    ):
        assert main([*line.split(), "--quiet", "--debug"]) == 0, line
    close(xr.load_dataarray("score.nc"), fq.score(forecast, obs))
    expected = (
        fq.conformal.Split("cqr", bounds=None).fit(forecast, obs, dim="time").predict(forecast)
    )
    close(xr.load_dataset("intervals.nc").upper, expected.upper)


@pytest.mark.parametrize("kind", CONFORMAL_ONLY)
@pytest.mark.parametrize(
    "consumer",
    [
        fq.score,
        fq.diagnostics.pit_histogram,
        fq.diagnostics.spread_skill,
        lambda forecast, _: fq.entropy(forecast),
        lambda forecast, _: fq.divergence(forecast, forecast),
        lambda forecast, _: fq.decompose([forecast, forecast]),
        lambda forecast, _: fq.quantile(forecast, [0.5]),
        lambda forecast, _: fq.probability(forecast, above=0),
    ],
)
def test_what_is_no_distribution_is_refused_by_name(kind, consumer):
    with pytest.raises((TypeError, ValueError), match=kind):
        consumer(CONFORMAL_ONLY[kind](CENTRE), CENTRE)


def test_verify_takes_a_band_as_intervals_and_refuses_classes():
    obs = CENTRE + 4 * CHANCE
    report = fq.verify(CONFORMAL_ONLY["Band"](CENTRE), obs, over=("time", "site"), weights=None)
    close([report.coverage, report.width], [(CHANCE <= 0.25).mean(), 2])
    with pytest.raises((TypeError, ValueError), match="Categorical"):
        fq.verify(CONFORMAL_ONLY["Categorical"](CENTRE), obs)


@pytest.mark.parametrize(("kind", "score"), [("Band", "cqr"), ("Categorical", "aps")])
def test_what_is_no_distribution_is_calibrated(kind, score):
    forecast, obs = CONFORMAL_ONLY[kind](CENTRE), (CHANCE > 0.5).astype(int)
    regions = fq.conformal.Split(score, alpha=0.2).fit(forecast, obs, dim="time").predict(forecast)
    if kind == "Band":
        inside = (regions.lower <= obs) & (obs <= regions.upper)
    else:
        inside = regions.included.isel(label=obs)
    assert (abs(inside.mean("time") - 0.805) <= 0.005).all()


def test_damaged_parameter_files_say_what_is_wrong():
    stored = to_dataset(MAKERS["Squared"](CENTRE))
    with pytest.raises(ValueError, match="tp_sigma"):
        from_dataset(stored.drop_vars("tp_sigma"))
    for field in stored.values():
        field.attrs["forecast_type"] = '[{"kind": "Gamma"}]'
    with pytest.raises(ValueError, match="unknown forecast type 'Gamma'"):
        from_dataset(stored)


def test_the_stored_format():
    assert to_dataset(MAKERS["Squared"](CENTRE)).tp_mu.attrs == {
        "units": "mm^0.5",
        "forecast_of": "tp",
        "forecast_parameter": "mu",
        "forecast_type": '[{"kind": "Squared"}, {"kind": "Censored", "lower": 0.0}, '
        '{"kind": "Normal"}]',
    }
