"""Fits on real forecasts. The references are those of R's crch 1.2-2, by the same loss."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq.postprocess import Emos, couple

RAIN = {"family": "logistic", "censor": (0, None)}
ROOTS = RAIN | {"transform": "sqrt"}


def station(path, prefix):
    """The complete rows of a station's table."""
    columns = [f"{prefix}{k}" for k in range(1, 51)]
    table = pd.read_csv(path, parse_dates=["date"]).dropna(subset=[*columns, "obs"])
    time = {"time": table.date.to_numpy()}
    members = xr.DataArray(table[columns].to_numpy(), time, ("time", "member"))
    return members, xr.DataArray(table.obs.to_numpy(), time, "time")


def trained(model, x, y, cases, dim="time", **arguments):
    """Fit on the first cases. Gives the calibrated forecasts, raw ones and obs of the rest."""
    past, later = {dim: slice(cases)}, {dim: slice(cases, None)}
    model.fit(fq.Samples(x[past]), y[past], dim=dim, **arguments)
    return model.predict(fq.Samples(x[later])), fq.Samples(x[later]), y[later]


@pytest.mark.parametrize(
    ("name", "options", "coefficients", "crps"),
    [
        ("Magdeburg", {}, (0.4810, 1.0001, 0.5585, 0.4423), 0.8142),
        ("Magdeburg", {"loss": "log"}, (0.4783, 0.9989, 0.6172, 0.4116), 0.8149),
        ("Magdeburg", {}, None, 0.8156),
        ("rain", RAIN, (-0.8855, 0.8653, 0.2159, 0.7140), 0.7435),
        ("rain", ROOTS, (-0.8294, 1.1760, -0.2303, 0.4693), 0.7313),
        ("rain", ROOTS, None, 0.7264),
    ],
)
def test_reference_fits(data_dir, name, options, coefficients, crps):
    x, y = station(data_dir / "stations" / f"{name}.csv", "P" if name == "rain" else "forc.")
    model = Emos(**options, seasonal=False if coefficients else "auto")
    forecast, _, obs = trained(model, x, y, len(y) // 2)
    assert fq.score(forecast, obs).mean() == pytest.approx(crps, rel=0.001)
    if coefficients:
        np.testing.assert_allclose(model.coefficients, coefficients, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("loss", ["crps", "log"])
def test_a_month_of_rain_gives_no_absurd_quantiles(data_dir, loss):
    x, y = (array.values for array in station(data_dir / "stations" / "rain.csv", "P"))
    days = np.arange(230)[:, None] + np.arange(0, 3000, 17)
    past, later = days[:30], days[30:]
    model = Emos(**ROOTS, loss=loss).fit(fq.Samples(x[past]), y[past], dim=0)
    high = fq.quantile(model.predict(fq.Samples(x[later])), 0.99)
    assert (high < 6 * np.maximum(y[past].max(axis=0), x.max(axis=1)[later])).all()
    assert (y[later] <= high).mean() > 0.97


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("options", [RAIN, ROOTS])
@pytest.mark.parametrize("days", [30, 365])
def test_real_storms_are_not_taken_for_fill_values(data_dir, options, days):
    x, y = (array.values for array in station(data_dir / "stations" / "rain.csv", "P"))
    for first in range(0, len(y) - days, days):  # Any warning fails the test.
        cases = slice(first, first + days)
        assert Emos(**options).fit(fq.Samples(x[cases]), y[cases], dim=0).counts == days


def test_short_histories_gain_from_offsets(data_dir):
    table = pd.read_csv(data_dir / "stations" / "srft.csv").drop_duplicates(["date", "station"])
    data = table.set_index(["date", "station"]).to_xarray()
    x = data[list(table.columns[:8])].to_dataarray("member")
    scores = []
    for offsets in (False, True):
        model = Emos(offsets=offsets)
        forecast, _, obs = trained(model, x, data.observation, 36, "date", pool="station")
        scores.append(fq.score(forecast, obs).mean())
    assert scores[0] == pytest.approx(1.89, abs=0.01)
    assert scores[1] < 1.66


def test_wind_at_stations(data_dir):
    with xr.open_dataset(data_dir / "stations" / "meps_stations.nc") as data:
        x, y = data.wind.load(), data.wind_obs.load()
    scores = []
    for offsets in (False, True):
        model = Emos(censor=(0, None), offsets=offsets)
        forecast, raw, obs = trained(model, x, y, 3, "start", pool=("lead_hour", "station"))
        scores.append(fq.score(forecast, obs).mean())
    assert scores[1] < scores[0] < fq.score(raw, obs).mean()


@pytest.mark.parametrize("gauge", ["G0518", "G0554", "G0565"])
def test_coupled_river_flow_beats_shuffled(data_dir, gauge):
    x, y = (
        fq.open_forecast(next((data_dir / "glofas").glob(f"*{kind}_{gauge}.nc"))).dis24.load()
        for kind in ("reforecast", "reanalysis")
    )
    model = Emos("logistic", transform="sqrt").fit(
        fq.Samples(x.isel(time=slice(1040))), y, dim="time"
    )
    raw = fq.Samples(x.isel(time=slice(1040, None)), fair=False)
    assert (model.status == "converged").all()
    coupled = couple(model.predict(raw), raw)
    axis = coupled.values.get_axis_num(coupled.dim)
    shuffled = coupled.values.copy(
        data=np.random.default_rng(0).permuted(coupled.values, axis=axis)
    )
    for rule in ("energy", fq.Variogram()):
        ours, theirs = (
            fq.score(members, y, rule, vector_dims="step").mean()
            for members in (coupled, fq.Samples(shuffled, fair=False))
        )
        assert ours < theirs


def covered(forecast, obs):
    """Whether each observation lies in the forecast's 5 to 95 % range."""
    low, high = fq.quantile(forecast, [0.05, 0.95])
    return (low <= obs) & (obs <= high)


def test_the_default_for_rain(data_dir):
    x, y = station(data_dir / "stations" / "rain.csv", "P")
    forecast, raw, obs = trained(Emos(), x, y, len(y) // 2)
    assert fq.score(forecast, obs).mean() <= 0.735
    assert couple(forecast, raw).values.min() >= 0
    dry = raw.values.mean("member") < 0.05
    assert dry.sum() == 351
    assert fq.probability(forecast, above=0)[dry].mean() <= 0.05


def test_the_default_for_wind(data_dir):
    with xr.open_dataset(data_dir / "stations" / "meps_stations.nc") as data:
        x, y = data.wind.load(), data.wind_obs.load()
    forecast, _, obs = trained(Emos(), x, y, 3, "start", pool=("lead_hour", "station"))
    assert fq.score(forecast, obs).mean() <= 0.865
    assert fq.quantile(forecast, 0.05).min() >= 0


def test_the_default_for_a_river(data_dir):
    x, y = (
        fq.open_forecast(next((data_dir / "glofas").glob(f"*{kind}_G0554.nc"))).dis24.load()
        for kind in ("reforecast", "reanalysis")
    )
    past, raw = x.isel(time=slice(1040)), x.isel(time=slice(1040, None))
    forecast = Emos().fit(fq.Samples(past), y, dim="time").predict(fq.Samples(raw))
    assert fq.score(forecast, y).mean() <= 22.5
    dates = (raw.time + raw.step).values
    obs = pd.Series(y.values, y.valid_time.values)[dates.ravel()].to_numpy().reshape(dates.shape)
    mean = raw.mean("number")
    highest = mean > mean.quantile(0.9, "time")
    assert covered(forecast, obs).values[highest].mean() >= 0.75


@pytest.mark.parametrize("days", [20, 28, 36])
def test_the_default_for_short_histories(data_dir, days):
    x, y = (array.values for array in station(data_dir / "stations" / "Magdeburg.csv", "forc."))
    cases = np.arange(days + 30)[:, None] + np.arange(0, 4300, 11)
    past, later = cases[:days], cases[days:]
    forecast = Emos().fit(fq.Samples(x[past]), y[past], dim=0).predict(fq.Samples(x[later]))
    assert 0.87 <= covered(forecast, y[later]).mean() <= 0.94


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("days", [20, 60, 365])
def test_without_units_rain_is_found_bounded_and_temperature_is_not(data_dir, days):
    def bounded(name, prefix):
        x, y = (array.values for array in station(data_dir / "stations" / name, prefix))
        windows = (slice(first, first + days) for first in range(0, len(y) - days, 17))
        return [bool(Emos().fit(fq.Samples(x[w]), y[w], dim=0)._domain.bounds) for w in windows]

    assert np.mean(bounded("rain.csv", "P")) > 0.99
    assert not any(bounded("Magdeburg.csv", "forc."))
