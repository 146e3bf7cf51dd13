"""Events: how they are written, their units, and which values are on a threshold."""

import operator

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq._base.messages import Tally
from fastuq._base.parameters import Context
from fastuq._scores.events import Events, is_event_text
from fastuq._scores.forecasts import Probabilities

COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
RAIN = {"units": "m", "GRIB_shortName": "tp"}


def members(values, name="tp", dtype=np.float64, **attrs):
    return xr.DataArray(np.array(values, dtype), dims="member", name=name, attrs=attrs)


def rain(dtype=np.float64):
    return fq.Samples(members([0, 0.001, 0.001, 0.02], dtype=dtype, **RAIN))


def temperature(units="K"):
    return fq.Samples(members([270, 273.15, 280, 290], "t2m", np.float32, units=units))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("sign", COMPARISONS)
def test_each_comparison_of_members_with_ties(sign, dtype):
    values = np.random.default_rng(0).integers(-2, 4, (37, 9)).astype(dtype)
    weights = np.arange(1.0, 10)
    events = [f"{sign}{t}" for t in (-1, 0, 2.5)]
    hits = np.array([COMPARISONS[sign](values, t) for t in (-1, 0, 2.5)])
    assert np.allclose(fq.probability(fq.Samples(values), event=events), hits.mean(-1))
    weighted = fq.probability(fq.Samples(values, weights=weights), event=events)
    assert np.allclose(weighted, np.average(hits, -1, weights))


@pytest.mark.parametrize(
    ("forecast", "threshold", "below", "up_to"),
    [
        (fq.Censored(fq.Normal(1.0, 2.0), 0), 0, 0, stats.norm.cdf(-0.5)),
        (fq.Censored(fq.Logistic(1.0, 2.0), 0, 3), 3, stats.logistic.cdf(1), 1),
        (fq.Censored(fq.Normal(1.0, 2.0), 3 * 0.05), 0.15, 0, stats.norm.cdf(-0.425)),
        (fq.Squared(fq.Censored(fq.Logistic(1.0, 2.0), 0)), 0, 0, stats.logistic.cdf(-0.5)),
        (fq.Squared(fq.Censored(fq.Normal(1.0, 2.0), 0)), 9, *[stats.norm.cdf(1)] * 2),
        (fq.Squared(fq.Censored(fq.Normal(1.0, 2.0), 0)), -1, 0, 0),
        (fq.Truncated(fq.Normal(0.0, 1.0), 0), 1, *[2 * stats.norm.cdf(1) - 1] * 2),
        (fq.Normal(np.float32(0.1), np.float32(0)), 0.1, 0, 1),
        (fq.NormalMixture(np.array([0.0, 2]), np.array([1.0, 0]), 0), 2, 0.48862493, 0.98862493),
        (fq.Quantiles(np.array([0, 0, 1, 4.0]), levels=[0.1, 0.3, 0.5, 0.9]), 0, 0, 0.3),
        (fq.Quantiles(np.float32([0, 0.1, 0.1, 4]), levels=[0.1, 0.3, 0.5, 0.9]), 0.1, 0.3, 0.5),
        (fq.Quantiles(np.array([0, 0, 1, 4.0]), levels=[0.1, 0.3, 0.5, 0.9]), 2.5, 0.7, 0.7),
    ],
)
def test_each_comparison_at_a_point_mass(forecast, threshold, below, up_to):
    found = fq.probability(forecast, event=[f"{sign}{threshold}" for sign in COMPARISONS])
    assert np.allclose(found, [1 - up_to, 1 - below, below, up_to], rtol=0, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kind", "law"), [(fq.Normal, stats.norm), (fq.Logistic, stats.logistic)])
def test_small_probabilities_stay_accurate(kind, law, dtype):
    mu = np.linspace(265, 281, 203).astype(dtype)
    found = fq.probability(kind(mu, dtype(1)), event=[">=273.15", "<273.15"])
    z = 273.15 - mu.astype(np.float64)
    assert found.dtype == dtype
    assert np.allclose(found, [law.sf(z), law.cdf(z)], 1e-5 if dtype == np.float32 else 1e-12, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_decide_an_event(dtype):
    steps = np.arange(1, 400)
    made = {
        "unpacked": (steps.astype(dtype) * dtype(0.05), steps / 20),
        "converted": ((steps / 10).astype(dtype) * dtype(0.001), steps / 10_000),
        "summed": (np.cumsum(np.full(399, dtype(0.1), np.float64)).astype(dtype), steps / 10),
    }
    for values, thresholds in made.values():
        assert (values != thresholds).any()
        forecast = fq.Samples(values[:, None])
        assert not fq.probability(forecast, above=thresholds).any()
        assert not fq.probability(forecast, below=thresholds).any()
        assert fq.probability(forecast, above=thresholds * (1 - 1e-6)).all()


def test_a_number_is_rounded_to_float16():
    forecast = fq.Samples(np.float16([0.1, 0.3]))
    assert fq.probability(forecast, event=["<0.1", ">0.3"]).tolist() == [0, 0]


def test_a_converted_temperature_is_on_its_threshold():
    celsius = np.float32([32, 33.8]) * np.float32(5 / 9) - np.float32(160 / 9)
    forecast = fq.Samples(members(celsius, "t2m", np.float32, units="degC"))
    found = fq.probability(forecast, event=["<0", "<=0", "<32degF", ">=274.15K", ">1"])
    assert found.values.tolist() == [0, 0.5, 0, 0.5, 0]


@pytest.mark.parametrize(
    ("forecast", "event", "expected", "text"),
    [
        (rain(), "1mm", 0.25, ">1 mm"),
        (rain(np.float32), ">=1mm", 0.75, ">=1 mm"),
        (rain(), "≥ 1 kg m-2", 0.75, ">=1 kg m-2"),
        (rain(), 0.001, 0.25, ">0.001 m"),
        (rain(), "1e-3", 0.25, ">0.001 m"),
        (rain(), ">=1mm and <2cm", 0.5, ">=1 mm and <2 cm"),
        (temperature(), "<0degC", 0.25, "<0 degC"),
        (temperature(), "<= 0 °C", 0.5, "<=0 °C"),
    ],
)
def test_units_are_converted_and_shown(forecast, event, expected, text):
    found = fq.probability(forecast, event=event)
    assert (found.item(), found.attrs["event"], found.units) == (expected, text, "1")


def test_labels_of_several_events():
    bare = fq.probability(rain(), below=[0.001, 0.01]).threshold
    assert bare.values.tolist() == [0.001, 0.01]
    assert (bare.units, bare.comparison) == ("m", "<")
    typed = fq.probability(rain(), above=["1mm", ">=0.01"]).threshold
    assert typed.values.tolist() == [">1 mm", ">=0.01 m"]
    named = fq.probability(rain(), event={"dry": "<=0", "wet": "10mm"})
    assert named.to_series().to_dict() == {"dry": 0.25, "wet": 0.25}


def test_events_by_variable():
    both = fq.Samples(xr.Dataset({"t2m": temperature().values, "tp": rain().values}))
    found = fq.probability(both, above={"t2m": 280, "tp": ["1mm", "0mm"]})
    assert (found.t2m.item(), found.tp.values.tolist()) == (0.25, [0.25, 0.75])
    found = fq.probability(both, event={"t2m": [275, 285], "tp": ["1mm"]})
    assert dict(found.sizes) == {"t2m_threshold": 2, "tp_threshold": 1}
    with pytest.raises(ValueError, match="has no variable 'tp'"):
        fq.probability(both, above={"t2m": 280})


def test_variables_in_different_units_share_a_list_of_numbers():
    both = xr.Dataset({"u": members([1, 3], units="m s-1"), "z": members([3, 3], units="m")})
    found = fq.probability(fq.Samples(both), above=[2, 4])
    assert found.sel(threshold=2).to_array().values.tolist() == [0.5, 1]
    assert "units" not in found.threshold.attrs
    assert Probabilities(found.z).events.texts(None) == [">2 m", ">4 m"]


def dated(days):
    times = pd.date_range("2020-03-01", periods=days)
    values = np.random.default_rng(1).normal(280, 3, (days, 3, 11))
    coords = {"time": times, "station": list("abc")}
    return xr.DataArray(values, coords, ("time", "station", "member"), "t2m", {"units": "K"})


def climate():
    days, levels = np.arange(1, 367), [0.33, 0.67, 0.9]
    values = 279 + np.add.outer(np.arange(3), days % 3)
    return xr.DataArray(values, {"quantile": levels, "dayofyear": days}, attrs={"units": "K"})


@pytest.mark.parametrize("lazy", [False, True])
def test_levels_from_a_climatology_of_quantiles(lazy):
    data = dated(4)
    low, high, _ = climate().sel(dayofyear=data.time.dt.dayofyear)
    forecast = fq.Samples(data.chunk(time=2) if lazy else data)
    found = fq.probability(forecast, event="terciles", climatology=climate())
    assert found.threshold.values.tolist() == ["<p33.3", ">p66.7"]
    assert np.allclose(found, [(data < low).mean("member"), (data > high).mean("member")])
    by_day = fq.probability(forecast, above=climate().sel(quantile=0.67, drop=True))
    assert np.array_equal(by_day, found[1])


def test_levels_from_past_observations():
    data = dated(1)
    times = pd.DatetimeIndex([f"{y}-03-0{d}" for y in range(2015, 2021) for d in (1, 2, 3)])
    values = np.random.default_rng(2).normal(280, 3, (18, 3))
    past = xr.DataArray(values, {"time": times, "station": data.station})
    found = fq.probability(fq.Samples(data), event=">p90", climatology=past)
    threshold = np.quantile(values[:15], 0.9, axis=0)  # The forecast's own year is left out.
    assert np.allclose(found, (data.values > threshold[:, None]).mean(-1))
    assert np.allclose(Events.parse(["terciles", ">p90"]).nominal, [1 / 3, 1 / 3, 0.1])


def unitless():
    return fq.Samples(members([0, 2, 2, 2]))


@pytest.mark.parametrize(
    ("forecast", "given", "error", "cured", "expected"),
    [
        (rain(), {"above": [1, 10]}, "1 m, which is not plausible", {"above": "1mm"}, 0.25),
        (rain(), {"above": 1}, "if that is meant, '1 m'", {"above": "1 m"}, 0),
        (temperature(), {"below": 0}, "0 K, which is not plausible", {"below": "0degC"}, 0.25),
        (rain(), {"event": "1K"}, "measure different things", {"event": "0.1cm"}, 0.25),
        (unitless(), {"event": "1mm"}, "states none; give the bare", {"event": 1}, 0.75),
        (rain(), {"event": "=>1mm"}, "cannot read the threshold", {"event": ">=1mm"}, 0.75),
        (rain(), {"event": "1,5mm"}, "cannot read the threshold", {"event": "1.5mm"}, 0.25),
        (rain(), {"event": ">1mm and >2mm"}, "one lower", {"event": ">0mm and <2mm"}, 0.5),
        (
            temperature(),
            {"event": ">p90"},
            "with climatology=",
            {"event": ">p90", "climatology": climate().isel(dayofyear=0, drop=True)},
            0.25,
        ),
        (
            temperature(),
            {"event": ">p95", "climatology": climate()},
            r"only at \[0.33, 0.67, 0.9\]",
            {"event": "<p33", "climatology": climate().isel(dayofyear=0, drop=True)},
            0.5,
        ),
    ],
)
def test_refusals_and_their_cures(forecast, given, error, cured, expected):
    with pytest.raises(ValueError, match=error):
        fq.probability(forecast, **given)
    assert fq.probability(forecast, **cured).item() == expected


@pytest.mark.parametrize(("about", "offset"), [({}, 273.15), ({"standard_name": "x_anomaly"}, 0)])
def test_a_field_of_thresholds_is_converted(about, offset):
    values = np.array([[-1, 0, 1, 2], [1, 2, 3, 4]], np.float32) + np.float32(offset)
    forecast = fq.Samples(xr.DataArray(values, dims=("x", "member"), attrs={"units": "K"} | about))
    field = xr.DataArray(np.float32([0, 3]), dims="x", attrs={"units": "degC"})
    assert fq.probability(forecast, above=field).values.tolist() == [0.5, 0.25]
    obs, clipped = forecast.values[:, 3], forecast.values.clip(field + offset)
    found = fq.score(forecast, obs, fq.ThresholdWeighted("crps", field))
    np.testing.assert_allclose(found, fq.score(fq.Samples(clipped), obs), atol=1e-4)
    with pytest.raises(ValueError, match="measure different things; give it in 'K'"):
        fq.probability(forecast, above=field.assign_attrs(units="mm"))


def test_an_anomaly_takes_zero_and_differences():
    values = members([-2, 0.5, 2, 3], units="K", standard_name="air_temperature_anomaly")
    assert fq.probability(fq.Samples(values), event=[0, "1degC"]).values.tolist() == [0.75, 0.5]


def test_text_is_told_from_names_of_files():
    assert all(map(is_event_text, ["1", "-5degC", ">=1 mm", "terciles", ">p90", "p10"]))
    assert not any(map(is_event_text, ["limits.nc", "p90.nc", "data/1mm.nc"]))


# Mixtures of models.


def test_the_mixture_of_models():
    rng = np.random.default_rng(3)
    small, large, mu = rng.normal(size=(5, 4)), rng.normal(1, 2, (5, 8)), rng.normal(size=5)
    small[0] = np.nan
    models = [fq.Samples(small), fq.Samples(large), fq.Logistic(mu, 1.5)]
    weights = np.array([1, 2, 3.0])

    def above(y):
        each = [(m > y[:, None]).mean(-1) for m in (small, large)] + [stats.logistic.sf(y, mu, 1.5)]
        shares = weights[:, None] * (np.arange(3)[:, None] + np.arange(5) > 0)
        return np.average(each, 0, shares)

    assert np.allclose(fq.probability(models, above=0.5, weights=weights), above(np.full(5, 0.5)))
    for level in (0.05, 0.5, 0.9):
        found = fq.quantile(models, level, weights=weights)
        assert (1 - above(found - 1e-9) < level).all()
        assert (1 - above(found + 1e-9) >= level).all()


@pytest.mark.parametrize("sizes", [(3, 6), (100, 200)])
def test_ensembles_of_two_sizes_weigh_alike(sizes):
    small, large = (np.random.default_rng(n).normal(size=(4, n)) for n in sizes)
    found = fq.quantile([fq.Samples(small), fq.Samples(large)], [0, 0.3, 1])
    shares = np.repeat([1 / n for n in sizes], sizes)
    for row, own in zip(np.hstack([small, large]), found.T, strict=True):
        ordered = shares[row.argsort()]
        middles = ordered.cumsum() - ordered / 2
        places = middles[0] + np.array([0, 0.3, 1]) * np.ptp(middles)
        assert np.allclose(own, np.interp(places, middles, np.sort(row)))


def test_models_along_a_dimension_are_pooled():
    data = dated(2).rename(station="model")
    pooled = data.values.reshape(2, -1)
    found = fq.quantile(fq.Samples(data), [0.1, 0.5], dim="model")
    assert np.allclose(found, np.quantile(pooled, [0.1, 0.5], axis=-1))
    found = fq.probability(fq.Samples(data), above=280, dim="model")
    assert np.allclose(found, (pooled > 280).mean(-1))
    median = fq.quantile([fq.Normal(0.0, 1.0), fq.Normal(3.0, 2.0)], 0.5)
    assert median == pytest.approx(1)


# Probabilities as a forecast.


def stored_chances(forecast):
    arrays = {"values": forecast.values.transpose(..., forecast.dim).values}
    return forecast._blueprint.view(Context(1, Tally()), arrays).chances([])


@pytest.mark.parametrize(
    ("asked", "texts"),
    [
        ({"above": 0.001}, [">0.001 m"]),
        ({"below": [0.001, 0.01]}, ["<0.001 m", "<0.01 m"]),
        ({"event": [">=1mm", "<1mm"]}, [">=1 mm", "<1 mm"]),
        ({"event": {"dry": "<=0", "wet": "10mm"}}, ["<=0 m", ">10 mm"]),
        ({"above": 0, "below": "10mm"}, [">0 m and <10 mm"]),
    ],
)
def test_a_stored_probability_states_its_events(asked, texts, tmp_path):
    made = fq.probability(rain(), **asked)
    made.to_netcdf(tmp_path / "chance.nc")
    stored = xr.load_dataarray(tmp_path / "chance.nc")
    forecast = Probabilities(stored)
    assert forecast.events.texts(None) == texts
    assert forecast._quantity().name == "tp"
    assert np.array_equal(stored_chances(forecast), made.values.ravel())
    if "threshold" in stored.dims:
        assert Probabilities(stored[1]).events.texts(None) == texts[1:]


def test_percentages_are_chosen_by_event_in_any_units():
    values = xr.DataArray([70.0, 20], dims="threshold", attrs={"units": "%"})
    forecast = Probabilities(values, [">1 kg m-2", ">10 kg m-2"])
    assert stored_chances(forecast.at(Events.parse(["1cm", 0.001]), "m")).tolist() == [0.2, 0.7]
    with pytest.raises(ValueError, match="no probability of '>=1 mm'"):
        forecast.at(Events.parse(">=1mm"))
    with pytest.raises(ValueError, match="do not state their events; pass event="):
        Probabilities(values)


def test_probabilities_are_no_values():
    forecast = Probabilities(fq.probability(rain(), above="1mm"))
    for call in (fq.entropy, lambda f: fq.score(f, 0.0), lambda f: fq.quantile(f, 0.5)):
        with pytest.raises(TypeError, match=r"probabilities of events.*verify"):
            call(forecast)


@pytest.mark.parametrize("call", ["emos", "split", "accumulated"])
def test_nothing_is_fitted_to_probabilities_or_summed_from_them(call):
    data = dated(30)
    chance, obs = fq.probability(fq.Samples(data), above=280), data.isel(member=0, drop=True)
    for given in (chance, Probabilities(chance))[: 1 if call == "accumulated" else 2]:
        with pytest.raises((TypeError, ValueError), match=r"[pP]robabilit"):
            {
                "emos": lambda f: fq.postprocess.Emos().fit(f, obs, dim="time"),
                "split": lambda f: fq.conformal.Split().fit(f, obs, dim="time"),
                "accumulated": lambda f: fq.accumulated(f, "2d", since="previous"),
            }[call](given)


# From files to events.


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1638.35])
def test_packed_rain_is_on_its_thresholds(kind, offset, tmp_path):
    steps = np.arange(40)
    attrs = {"units": "mm", "scale_factor": kind(0.05), "add_offset": kind(offset)}
    packed = xr.DataArray((steps - round(20 * offset)).astype("i2"), dims="member", attrs=attrs)
    packed.rename("tp").to_netcdf(tmp_path / "rain.nc")
    forecast = fq.Samples(fq.open_forecast(tmp_path / "rain.nc").tp)
    thresholds = [f"{step / 20}mm" for step in steps]
    assert np.allclose(fq.probability(forecast, above=thresholds), (39 - steps) / 40)
    assert np.allclose(fq.probability(forecast, below=thresholds), steps / 40)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tenths_that_sum_to_a_threshold_are_on_it(dtype):
    hours = {"time": pd.date_range("2020-01-01", periods=240, freq="h"), "member": [0]}
    tenths = xr.DataArray(np.full((240, 1), 0.1, dtype), hours, name="tp", attrs={"units": "mm"})
    for count in (10, 30, 240):
        total = fq.accumulated(tenths, f"{count}h", since="previous")[-1]
        events = [f"{sign}{count / 100}cm" for sign in COMPARISONS]
        assert fq.probability(fq.Samples(total), event=events).values.tolist() == [0, 1, 0, 1]
