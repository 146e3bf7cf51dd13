"""`Emos()` with no options: what it chooses, and how it treats short histories and new weather."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq import conformal, postprocess
from fastuq.postprocess import Emos
from tests.commands.conftest import fastuq  # noqa: F401
from tests.postprocess import histories
from tests.postprocess.simulation import epistemic_and_lost

ROOTS, CENSORED = "Squared(Censored(Logistic))", "Censored(Logistic)"


def kind_of(forecast):
    return forecast._blueprint.kind


def described(pair, shift=0, **attrs):
    return [(array + shift).drop_attrs().assign_attrs(attrs) for array in pair]


def cloud(whole):
    return [((array - 280) / 10).clip(0, 1) * whole for array in histories.temperature()]


@pytest.mark.parametrize(
    ("pair", "kind", "bounds"),
    [
        (histories.temperature(), "Normal", None),
        (histories.temperature(days=40), "Normal", None),
        (described(histories.temperature(), -285), "Normal", None),
        (described(histories.rain(), units="degC"), "Normal", None),
        (histories.rain(), ROOTS, (0, None)),
        (described(histories.rain()), ROOTS, (0, None)),
        (described(histories.rain(), 1), "Normal", None),
        (described(histories.rain(), 1, standard_name="wind_speed"), ROOTS, (0, None)),
        (described(histories.rain(), 1, GRIB_shortName="dis24"), ROOTS, (0, None)),
        (described(histories.rain(), 1, units="m s**-1"), ROOTS, (0, None)),
        (described(histories.rain(), 1, units="m/s", standard_name="x_wind"), "Normal", None),
        (described(histories.temperature(), -276, units="m/s"), "Normal", None),
        (described(histories.rain(), -2, standard_name="precipitation_amount"), "Normal", None),
        (described(cloud(1), GRIB_shortName="tcc", units="(0 - 1)"), CENSORED, (0, 1)),
        (described(cloud(100), standard_name="relative_humidity", units="%"), CENSORED, (0, 100)),
        (described(cloud(1), standard_name="cloud_area_fraction"), CENSORED, (0, 1)),
        (described(cloud(8), units="oktas"), CENSORED, (0, 8)),
        (described(cloud(300), units="%"), ROOTS, (0, None)),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_the_distribution_suits_the_variable(pair, kind, bounds, lazy, tmp_path):
    x, y = (array.chunk(time=30) if lazy else array for array in pair)
    model = Emos().fit(fq.Samples(x), y, dim="time")
    assert (kind_of(model.predict(fq.Samples(x))), model._domain.bounds) == (kind, bounds)
    assert f"chosen: {kind}, as by family=" in repr(model)
    model.save(tmp_path / "fit.nc")
    assert repr(postprocess.load(tmp_path / "fit.nc")) == repr(model)


def test_two_zeros_make_no_bound_where_the_members_are_negative():
    x, y = described(histories.temperature(), -275)
    x[:9], y[:9, 0] = x[:9] - 15, 0
    assert Emos().fit(fq.Samples(x), abs(y), dim="time")._domain.bounds is None


def test_the_observations_alone_may_name_the_quantity():
    x, y = described(histories.rain(), 1)
    model = Emos().fit(fq.Samples(x), y.assign_attrs(standard_name="wind_speed"), dim="time")
    assert kind_of(model.predict(fq.Samples(x))) == ROOTS


def test_a_wild_value_makes_no_bound():
    x, y = described(histories.temperature(), -285)
    y[0] = 5e7
    assert Emos().fit(fq.Samples(x), y, dim="time")._domain.bounds is None


def test_a_censored_forecast_states_its_bound():
    x, y = described(histories.rain(), 0.1)
    forecast = fq.Censored(fq.Normal(x.mean("member"), 3.0), 0)
    assert conformal.Split().fit(forecast, y, dim="time").predict(forecast).lower.min() == 0


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"family": "normal"}, "Normal"),
        ({"censor": (0, None)}, "Censored(Normal)"),
        ({"transform": "sqrt"}, "Squared(Censored(Normal))"),
    ],
)
def test_naming_anything_turns_the_choice_off(options, kind):
    x, y = histories.rain(days=40)
    model = Emos(**options).fit(fq.Samples(x), y, dim="time")
    assert kind_of(model.predict(fq.Samples(x))) == kind
    assert "chosen" not in repr(model)


def test_a_distribution_of_rain_is_censored_without_roots():
    x, y = histories.rain()
    forecast = fq.Normal(x.mean("member").assign_attrs(units="mm"), 1 + x.std("member"))
    assert kind_of(Emos().fit(forecast, y, dim="time").predict(forecast)) == CENSORED


def test_each_variable_of_a_dataset_has_its_own(fastuq):  # noqa: F811
    x, y = (xr.merge(each) for each in zip(histories.temperature(), histories.rain(), strict=True))
    model = Emos(refits=2).fit(fq.Samples(x.isel(time=slice(150))), y, dim="time")
    new = fq.Samples(x.isel(time=slice(150, None)))
    both = model.predict(new)
    assert (kind_of(both["t2m"]), kind_of(both["tp"])) == ("Normal", ROOTS)
    for name in x:
        own = model.variables[name].predict(fq.Samples(new.values[name]))
        for verb in (fq.entropy, lambda forecast: fq.quantile(forecast, 0.9)):
            np.testing.assert_array_equal(verb(both)[name], verb(own))
        np.testing.assert_array_equal(fq.score(both, y)[name], fq.score(own, y[name]))
        mean = fq.verify(both, y)[f"{name}_crps"]
        np.testing.assert_allclose(mean, fq.score(own, y[name]).mean())
    assert (postprocess.couple(both, new).values.tp >= 0).all()
    assert (fq.decompose(model.predict_refits(new), "refit").tp_epistemic >= 0).all()
    assert (conformal.Split("cqr").fit(both, y, dim="time").predict(both).tp_upper >= 0).all()
    x.to_netcdf("x.nc"), y.to_netcdf("y.nc")
    chosen = fastuq("fit x.nc --obs y.nc --var t2m,tp -o fit.nc")["chosen"]
    assert [chosen[name]["distribution"] for name in x] == ["Normal", ROOTS]
    fastuq("predict x.nc --fit fit.nc -o out.nc")
    assert set(xr.load_dataset("out.nc")) == {"t2m_mu", "t2m_sigma", "tp_mu", "tp_scale"}


@pytest.mark.parametrize(
    "pair",
    [
        histories.temperature(),
        described(histories.rain(), 1, units="m3/s"),
        histories.rain(days=30),
    ],
)
def test_other_units_only_scale_the_forecast(pair):
    def deciles(unit):
        x, y = (array.copy(data=array.values * unit) for array in pair)
        new = fq.Samples(x.copy(data=x.values * 1.5))
        return fq.quantile(Emos().fit(fq.Samples(x), y, dim="time").predict(new), [0.1, 0.9]) / unit

    np.testing.assert_allclose(deciles(1e-6), deciles(1), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("cases", [20, 28, 36])
def test_short_histories_are_honest(cases):
    x, y = (array.values for array in histories.temperature(days=cases + 20, stations=600))
    forecast = Emos().fit(fq.Samples(x[:cases]), y[:cases], dim=0).predict(fq.Samples(x[cases:]))
    low, high = fq.quantile(forecast, [0.05, 0.95])
    assert 0.87 < ((low <= y[cases:]) & (y[cases:] <= high)).mean() < 0.94


@pytest.mark.parametrize("options", [{}, {"family": "logistic", "transform": "sqrt"}])
@pytest.mark.parametrize("drizzle", [0, 0.02, 0.5])
@pytest.mark.parametrize("wet_days", [0, 1, 3])
def test_a_storm_after_a_dry_season(wet_days, drizzle, options):
    rng = np.random.default_rng(wet_days)
    x = drizzle * rng.exponential(size=(90, 20)) * rng.random((90, 1)) ** 4
    y = np.zeros(90)
    y[np.argsort(-x.mean(axis=1))[:wet_days]] = 1 + rng.random(wet_days)
    storm = (
        Emos(**options).fit(fq.Samples(x), y, dim=0).predict(fq.Samples(np.linspace(20, 40, 20)))
    )
    low, median, high = fq.quantile(storm, [0.05, 0.5, 0.95])
    assert fq.probability(storm, above=0) > 0.9
    assert 10 < median < 60
    assert low < 20 and 30 < high < 200


def test_a_dry_history_gives_a_point_mass_only_where_the_members_agree():
    x = np.random.default_rng(0).exponential(0.3, (90, 20))
    model = Emos().fit(fq.Samples(x), np.zeros(90), dim=0)
    np.testing.assert_allclose(fq.probability(model.predict(fq.Samples(x)), above=0), 1 / 92)
    x[0] = 0
    model.fit(fq.Samples(x), np.zeros(90), dim=0)
    assert fq.probability(model.predict(fq.Samples(x[0])), above=0) == 0


@pytest.mark.parametrize("family", ["auto", "normal"])
def test_the_correction_stops_growing(family):
    x, y = (array.values[:, 0] for array in histories.temperature())
    model = Emos(family).fit(fq.Samples(x), 285 + 1.5 * (y - 285), dim=0)
    far, farther = (model.predict(fq.Samples(x[0] + shift)) for shift in (50, 150))
    assert farther.mu - far.mu == pytest.approx(100)
    assert farther.sigma > far.sigma > model.predict(fq.Samples(x[0])).sigma


def test_the_epistemic_part_still_grows_beyond_the_range():
    usual, far = (epistemic_and_lost(40, family="auto", shift=z)[0] for z in (0, 4))
    assert far > 3 * usual


# Values that the variable cannot have.


def fitted(x, y, **options):
    return Emos(**options).fit(fq.Samples(x), y, dim="time")


@pytest.mark.parametrize("options", [{}, {"family": "logistic", "transform": "sqrt"}])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("attrs", [{"units": "mm"}, {}])
def test_noise_below_a_bound_is_the_bound(options, lazy, attrs):
    x, y = described(histories.rain(), **attrs)
    noisy = [
        a.where(a > 0, -2e-5).chunk(time=50) if lazy else a.where(a > 0, -2e-5) for a in (x, y)
    ]
    clean, model = fitted(x, y, **options), fitted(*noisy, **options)
    xr.testing.assert_allclose(model.coefficients, clean.coefficients)
    highs = (fq.quantile(clean.predict(fq.Samples(each)), 0.9) for each in (x, noisy[0]))
    xr.testing.assert_allclose(*highs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("pair", "marker"),
    [
        *((histories.temperature(), m) for m in (-9999, -999, -99.9, 9999, 1e20, 9.969e36)),
        *((histories.rain(), m) for m in (-9999, -99.9, 1e20)),
        *((described(histories.rain()), m) for m in (-9999, 1e20, 9.969209968386869e36)),
    ],
)
def test_markers_are_missing_values(pair, marker, dtype):
    def with_holes(value):
        x, y = (array.astype(dtype) for array in pair)
        x[3, 1, 2] = y[5, 2] = y[9, 0] = value
        return x, y

    with pytest.warns(RuntimeWarning, match="markers such as") as warned:
        model = fitted(*with_holes(marker))
    assert [str(each.message)[0] for each in warned] == ["2", "1"]
    xr.testing.assert_identical(model.coefficients, fitted(*with_holes(np.nan)).coefficients)
    with pytest.warns(RuntimeWarning, match="1 value.s. are markers"):
        found = fq.quantile(model.predict(fq.Samples(with_holes(marker)[0])), 0.9)
    expected = fq.quantile(model.predict(fq.Samples(with_holes(np.nan)[0])), 0.9)
    xr.testing.assert_identical(found, expected)


def test_markers_in_a_feature():
    x, y = histories.temperature()
    feature = np.random.default_rng(1).normal(size=y.shape)
    feature[3, 1] = -9999
    with pytest.warns(RuntimeWarning, match="1 value.s. are markers such as -9999"):
        model = Emos().fit(fq.Samples(x), y, dim="time", features={"u": feature})
    assert list(model.counts) == [200, 199, 200, 200]


@pytest.mark.parametrize("attrs", [{"units": "mm"}, {}])
def test_a_few_values_far_beyond_a_bound_are_left_out(attrs):
    x, y = described(histories.rain(), **attrs)
    y[5, 2], x[7, 1, 0] = -30, -500
    with pytest.warns(RuntimeWarning, match=r"^1 (observation|forecast).s. lie well outside"):
        model = fitted(x, y)
    assert list(model.counts) == [200, 199, 199, 200]
    with pytest.warns(RuntimeWarning, match="1 forecast.s. lie well outside"):
        median = fq.quantile(model.predict(fq.Samples(x)), 0.5)
    assert np.argwhere(median.isnull().values).tolist() == [[7, 1]]


def test_directions_are_refused_unless_they_are_scored_on_the_circle():
    attrs = {"standard_name": "wind_from_direction", "units": "degree"}
    members = fq.Samples(xr.DataArray([[355.0, 5, 358, 2]], dims=("time", "member"), attrs=attrs))
    obs = xr.DataArray([1.0], dims="time")
    for call in (
        lambda: fq.quantile(members, 0.5),
        lambda: fq.verify(members, obs),
        lambda: Emos().fit(members, obs, dim="time"),
        lambda: conformal.Split().fit(members, obs, dim="time"),
        lambda: fq.score(members, obs),
    ):
        with pytest.raises(ValueError, match="directions") as refusal:
            call()
    cure = str(refusal.value).partition("with the rule ")[2].partition(". If")[0]
    assert fq.score(members, obs, eval(cure)).item() == pytest.approx(14 / 4 - 34 / 12)


# The cases of the fit.


def test_a_fit_is_not_calibrated_on_its_own_cases():
    x, y = histories.temperature()
    predicted = fitted(x[:120], y).predict(fq.Samples(x))
    assert predicted.mu.fit_period == "2020-01-01T00:00:00/2020-04-29T00:00:00"
    with pytest.raises(ValueError, match=r"has seen 120 of these dates.*Emos.cross_predict"):
        conformal.Split().fit(predicted, y, dim="time")
    later = fq.Normal(predicted.mu[120:], predicted.sigma[120:])
    assert (conformal.Split("cqr").fit(later, y, dim="time").counts > 0).all()
    y[:120] = np.nan
    assert (conformal.Split("cqr").fit(predicted, y, dim="time").counts > 0).all()


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_only_the_dates_that_had_observations_count_as_seen(calendar, tmp_path):
    time = xr.date_range("2020-01-01", periods=200, calendar=calendar)
    x, y = (array.assign_coords(time=time) for array in histories.temperature())
    fitted(x, y.where(np.arange(200)[:, None] % 100 < 80)).save(tmp_path / "fit.nc")
    model = postprocess.load(tmp_path / "fit.nc")
    assert len(model.predict(fq.Samples(x)).mu.fitted_cases.split()) == 2
    assert "fitted_cases" not in model.predict(fq.Samples(x[80:100])).mu.attrs


def test_a_pooled_fit_has_not_seen_other_stations():
    x, y = histories.temperature()
    model = Emos().fit(fq.Samples(x[:, :2]), y, dim="time", pool="station")
    assert "fitted_cases" in model.predict(fq.Samples(x[:, 1:])).mu.attrs
    assert "fitted_cases" not in model.predict(fq.Samples(x[:, 2:])).mu.attrs


def test_the_commands_keep_the_dates_of_the_fit(fastuq, capsys):  # noqa: F811
    x, y = histories.rain(days=400)
    x.to_netcdf("x.nc"), y.to_netcdf("y.nc")
    fastuq("fit x.nc --obs y.nc --select time=2020-01:2020-06 -o fit.nc")
    fastuq("predict x.nc --fit fit.nc --members -o all.nc")
    out = xr.load_dataset("all.nc")
    assert out.tp_mu.fitted_cases == out.tp_members.fitted_cases == out.tp_mu.fit_period
    assert "--select" in fastuq.error("calibrate all.nc --obs y.nc --var tp -o cal.nc")
    assert fastuq("calibrate all.nc --obs y.nc --var tp --select time=2020-07: -o cal.nc")


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("folds", [4, np.arange(200) % 3])
def test_cross_predict_is_a_fit_without_each_fold(folds, grouped):
    x, y = histories.rain()
    given = {"groups": np.arange(200) % 2} if grouped else {}
    model = Emos("logistic", transform="sqrt")
    found = model.cross_predict(fq.Samples(x), y, dim="time", folds=folds, **given)
    labels = np.arange(200) // 50 if np.ndim(folds) == 0 else folds
    for fold in np.unique(labels):
        own = labels == fold
        model.fit(fq.Samples(x[~own]), y, dim="time", **{key: given[key][~own] for key in given})
        expected = model.predict(fq.Samples(x), **given)
        np.testing.assert_allclose(fq.quantile(found, 0.9)[own], fq.quantile(expected, 0.9)[own])
    assert (conformal.Split("cqr").fit(found, y, dim="time").counts > 0).all()


def test_cross_predict_finds_no_skill_where_there_is_none():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("1990", periods=20, freq="YS"), "x": np.arange(300)}
    x = xr.DataArray(rng.normal(size=(20, 300, 5)), coords, ("time", "x", "member"))
    y = xr.DataArray(rng.normal(size=(20, 300)), coords, ("time", "x"))
    truth = stats.norm.pdf(0) * np.sqrt(2)  # The mean CRPS of a standard normal.
    honest = Emos().cross_predict(fq.Samples(x), y, dim="time", folds=y.time.dt.year)
    assert (
        fq.score(fitted(x, y).predict(fq.Samples(x)), y).mean() < truth < fq.score(honest, y).mean()
    )
    with pytest.raises(ValueError, match="20 cases cannot be cut into 30 folds"):
        Emos().cross_predict(fq.Samples(x), y, dim="time", folds=30)
