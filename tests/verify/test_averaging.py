"""Regions, groups, weights, common cases, skill, and sums that add up."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import fastuq as fq
from fastuq._labels.windows import window_coordinate
from fastuq._verify import summing
from tests.verify import made
from tests.verify.made import assert_same, mean

REGIONS = {
    "globe": {},
    "north": {"latitude": slice(60, 0)},
    "atlantic": {"lat": slice(-30, 30), "lon": slice(-60, 0)},
    "two": {"lon": [60, 180]},
}
METRICS = ["crps", "bias", "rmse", "spread_skill", "crps_parts", "brier", "rank", "pit"]
SKILLED = ["crps", "rmse", "brier"]
OPTIONS = {"regions": REGIONS, "by": "time.year", "thresholds": [0, 1], "reference": "a"}


def samples(models):
    return {name: fq.Samples(members) for name, members in models.items()}


@pytest.fixture(scope="module")
def archive():
    models, obs = made.archive()
    return models, obs, {name: made.crps(x, made.observed(obs, x)) for name, x in models.items()}


def test_overlapping_regions_and_groups(archive):
    models, obs, crps = archive
    land = obs[0] > 0
    regions = REGIONS | {"land": land.astype(int).isel(lon=slice(None, None, -1)).T}
    table = fq.verify(samples(models), obs, regions=regions, by="time.season")
    assert table.season.values.tolist() == ["DJF", "MAM", "JJA"]
    field = crps["b"]
    masks = {
        "globe": True,
        "north": field.lat >= 0,
        "atlantic": (abs(field.lat) <= 30) & field.lon.isin([0, 300]),
        "two": field.lon.isin([60, 180]),
        "land": land.drop_vars("time"),
    }
    for region, mask in masks.items():
        for season, part in field.where(mask).groupby("time.season"):
            found = table.sel(model="b", region=region, season=season)
            assert_same(found.crps, mean(part))
            assert_same(found["count"], part.count(["time", "lat", "lon"]))


def test_masks_along_a_dimension_and_stations_by_position(archive):
    models, obs, crps = archive
    points = {"lat": ("station", [0.0, 30, 60]), "lon": ("station", [300.0, 0, 120])}
    points = xr.Dataset(coords={"station": ["x", "y", "z"], **points})
    x, y, field = (
        each.sel(lat=points.lat, lon=points.lon) for each in (models["a"], obs, crps["a"])
    )
    masks = xr.DataArray([[1, 1, 0]], {"region": ["atlantic"], "station": ["y", "x", "z"]})
    for regions in (
        masks,
        {"atlantic": REGIONS["atlantic"]},
        {"atlantic": {"station": ["x", "y"]}},
    ):
        table = fq.verify(fq.Samples(x), y, regions=regions)
        assert_same(
            table.crps.squeeze("region"), field.sel(station=["x", "y"]).mean(["time", "station"])
        )


def test_over_weights_and_groups_by_valid_time(archive):
    models, obs, crps = archive
    forecast, field = fq.Samples(models["a"]), crps["a"]
    assert_same(fq.verify(forecast, obs, over="time").crps, field.mean("time"))
    assert_same(fq.verify(forecast, obs, over=[]).crps, field)
    weights = 1 + abs(field.lon)
    table = fq.verify(forecast, obs, over=["longitude", "prediction_timedelta"], weights=weights)
    assert_same(table.crps, field.weighted(weights).mean(["lon", "step"]))
    table = fq.verify(forecast, obs, by="valid_time.month")
    february = (field.time + field.step).dt.month == 2
    assert_same(table.crps.sel(month=2), mean(field.where(february)))


def test_a_forecast_may_have_a_dimension_called_region():
    labels = {"time": pd.date_range("2020", periods=3), "region": ["east", "west"]}
    errors = xr.DataArray(np.arange(6.0).reshape(3, 2), labels)
    assert_same(fq.verify(errors, 0 * errors, "bias").bias, errors.mean("time"))


def test_plain_arrays_are_grouped_by_a_plain_array():
    table = fq.verify(fq.Normal(np.arange(4.0), 1), np.zeros(4), "bias", by=np.array([7, 3, 7, 3]))
    assert table.bias.to_series().to_dict() == {3: 2, 7: 1}


def test_totals_over_different_windows_are_not_merged(archive):
    models, obs, _ = archive
    reports = []
    for part, hours in ((slice(12), 6), (slice(12, None), 24)):
        window = window_coordinate("sum", ("step",), np.full(2, 3600.0 * hours), 0, 0.0)
        x = models["a"][part].assign_coords(t2m_window=window)
        reports.append(fq.verify(fq.Samples(x), obs, over=...))
    with pytest.raises(ValueError, match="differ in the time window"):
        fq.merge_reports(reports)


def test_arrays_in_time_meet_the_forecast_as_their_source_does(archive):
    models, obs, crps = archive
    x, field = models["a"], crps["a"]
    warm = mean(field.where(made.observed(obs, x) > 0))
    for mask in (obs > 0, (obs[1:] > 0).rename(time="valid_time")):
        assert_same(fq.verify(fq.Samples(x), obs, regions={"warm": mask}).crps[:, 0], warm)
        assert_same(fq.verify(fq.Samples(x), obs, by=mask.rename("w")).crps.sel(w=True), warm)
    months, later = field.time.dt.month, obs.time.dt.month.rename(time="init_time")
    for weights in (months, later):
        table = fq.verify(fq.Samples(x), obs, weights=weights)
        assert_same(table.crps, field.weighted(months).mean(["time", "lat", "lon"]))
    with pytest.raises(ValueError, match="could be the start or the valid time"):
        fq.verify(fq.Samples(x), obs, by=obs[1:] > 0)


def test_models_meet_on_the_same_cases(archive):
    models, obs, crps = archive
    a = models["a"].isel(time=slice(0, 20))
    b = models["b"].isel(time=slice(4, 24)).where(lambda x: (x.lat != 60) | (x.lon != 0))
    with pytest.warns(RuntimeWarning, match=f"{8 * 2 * 30 + 16 * 2} case.* left out for every"):
        table = fq.verify({"a": fq.Samples(a), "b": fq.Samples(b)}, obs)
    common = b.notnull().all("member").isel(time=slice(16))
    for name in models:
        assert_same(table.crps.sel(model=name), mean(crps[name].where(common)))
    assert (table["count"] == 16 * 29).all()


def test_a_forecast_without_leads_meets_every_lead_whichever_comes_first(archive):
    models, obs, _ = archive
    one = fq.Samples(models["a"].isel(member=[0]))
    table = fq.verify({"flat": obs + 1, "a": fq.Samples(models["a"]), "one": one}, obs, "crps")
    plain = made.crps(models["a"], made.observed(obs, models["a"]), fair=False)
    assert_same(table.crps.sel(model="a"), mean(plain))
    np.testing.assert_allclose(table.crps.sel(model="flat"), [1, 1])
    error = abs(models["a"].isel(member=0) - made.observed(obs, models["a"]))
    assert_same(table.crps.sel(model="one"), mean(error))


def test_datasets_and_a_dimension_of_models(archive):
    models, obs, _ = archive
    x = xr.concat([models["a"][:, :, :5], models["b"]], pd.Index(["a", "b"], name="model"))
    forecast, truth = (xr.Dataset({"t": each, "twice": 2 * each}) for each in (x, obs))
    table = fq.verify(fq.Samples(forecast), truth, reference="a")
    expected = mean(made.crps(x, made.observed(obs, x)))
    assert_same(table.twice_crps, 2 * expected)
    assert_same(table.t_crps_skill, 1 - expected / expected.sel(model="a"))


def test_skill_against_climatology():
    rng = np.random.default_rng(0)
    times = pd.date_range("2001-01-01", "2003-12-31", freq="12h")
    obs = xr.DataArray(rng.normal(size=times.size) + 5 * (times.hour == 12), {"time": times})
    y = obs.sel(time="2002-07-16")
    x = y + xr.DataArray(rng.normal(size=(2, 6)), dims=("time", "member"))
    with pytest.warns(RuntimeWarning, match="too few init times"):
        table = fq.verify(fq.Samples(x), obs, SKILLED, thresholds=0.2, reference="climatology")
    usual = []
    for value in y:
        near = (times.month == 7) & (times.year != 2002) & (times.hour == int(value.time.dt.hour))
        near &= times.day < 31  # The 60 nearest, of which the earlier days come first.
        # Only the days of different years are independent draws.
        first, second = errors = obs.values[near].reshape(2, 30) - value.item()
        events = (obs.values[near].reshape(2, 30) > 0.2) - float(value > 0.2)
        crps = abs(errors).mean() - abs(first - second[:, None]).mean() / 2
        usual.append([crps, errors.mean(axis=1).prod(), events.mean(axis=1).prod()])
    expected = np.mean(usual, axis=0)
    found = [table.crps_climatology, table.rmse_climatology**2, table.brier_climatology]
    np.testing.assert_allclose(found, expected)
    assert table.crps_skill == pytest.approx(1 - made.crps(x, y).mean() / expected[0])
    assert table.crps_skill_lower.isnull()


@pytest.mark.parametrize("starts", [60, 365])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_equal_models_are_seldom_called_different(correlation, starts):
    rng, trials = np.random.default_rng(starts), 1000
    noise = rng.normal(size=(2, trials, starts + 50))
    errors = lfilter([1], [1, -correlation], noise)[..., 50:]
    coords = {"trial": range(trials), "time": pd.date_range("2020", periods=starts)}
    models = {name: xr.DataArray(each, coords) for name, each in zip("ab", errors, strict=True)}
    table = fq.verify(models, xr.zeros_like(models["a"]), "crps", reference="a").sel(model="b")
    different = (table.crps_skill_lower > 0) | (table.crps_skill_upper < 0)
    assert 0.02 <= different.mean() <= 0.09


@pytest.mark.parametrize(
    ("starts", "correlation", "share"),
    [(365, 0.9, 0.2), (365, 0.9, 0.5), (365, 0.8, 0.1), (150, 0.85, 0.2), (1000, 0.97, 0.2)],
)
def test_slow_swings_under_daily_noise_are_seldom_called_a_difference(starts, correlation, share):
    """`share` of the scores' variance is AR(1). The second half of the trials has gaps."""
    rng, trials = np.random.default_rng(starts), 1000
    slow, quick = rng.normal(size=(2, 2, trials, starts + 150))
    slow = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], slow)
    errors = 10 + (np.sqrt(share) * slow + np.sqrt(1 - share) * quick)[..., 150:]
    coords = {"trial": range(trials), "time": pd.date_range("2020", periods=starts)}
    models = {name: xr.DataArray(each, coords) for name, each in zip("ab", errors, strict=True)}
    obs = xr.zeros_like(models["a"])
    obs = obs.where((rng.random(obs.shape) > 0.1) | (obs.trial < trials / 2).values[:, None])
    table = fq.verify(models, obs, "crps", reference="a").sel(model="b")
    assert 0.02 <= ((table.crps_skill_lower > 0) | (table.crps_skill_upper < 0)).mean() <= 0.1


def test_a_small_lasting_difference_is_mostly_found():
    """It is 2.8 standard errors, which is found 80 % of the time if the variance is known."""
    errors = 10 + np.random.default_rng(0).normal(size=(2, 1000, 365))
    errors[1] -= 2.8 * np.sqrt(2 / 365)
    coords = {"trial": range(1000), "time": pd.date_range("2020", periods=365)}
    models = {name: xr.DataArray(each, coords) for name, each in zip("ab", errors, strict=True)}
    table = fq.verify(models, xr.zeros_like(models["a"]), "crps", reference="a").sel(model="b")
    assert (table.crps_skill_lower > 0).mean() > 0.6


@pytest.mark.parametrize("daily", [2, 4])
def test_errors_that_persist_by_time_of_day_are_seldom_called_different(daily):
    days, trials = 60, 1000
    noise = np.random.default_rng(daily).normal(size=(2, trials, days + 50, daily))
    errors = lfilter([1], [1, -0.8], noise, axis=2)[:, :, 50:].reshape(2, trials, -1)
    starts = pd.date_range("2020", periods=days * daily, freq=f"{24 // daily}h")
    coords = {"trial": range(trials), "time": starts}
    models = {name: xr.DataArray(each, coords) for name, each in zip("ab", errors, strict=True)}
    obs = xr.zeros_like(models["a"])
    table = fq.verify(models, obs, "crps", reference="a").sel(model="b")
    assert 0.02 <= ((table.crps_skill_lower > 0) | (table.crps_skill_upper < 0)).mean() <= 0.09

    # The cut falls within a day.
    first, rest = (
        {n: x[:, cut] for n, x in models.items()} for cut in (slice(17), slice(17, None))
    )
    with pytest.warns(RuntimeWarning, match="10 on different days"):
        early = fq.verify(first, obs, "crps", reference="a")
    merged = fq.merge_reports([fq.verify(rest, obs, "crps", reference="a"), early])
    assert_same(merged.crps_skill_lower.sel(model="b"), table.crps_skill_lower)


def test_a_real_difference_is_found(archive):
    models, obs, _ = archive
    table = fq.verify(
        {"a": fq.Samples(models["a"]), "b": fq.Samples(models["a"] + 1)}, obs, reference="a"
    )
    worse = table.sel(model="b")
    for name in ("crps", "rmse"):
        lower, skill, upper = (worse[f"{name}_skill{end}"] for end in ("_lower", "", "_upper"))
        assert ((lower < skill) & (skill < upper) & (upper < 0)).all()


@pytest.fixture(scope="module")
def single():
    models, obs = made.archive(starts=48, dtype=np.float32)
    models["a"][3, 0, :3, 2, 2] = np.nan
    return models, obs, fq.verify(samples(models), obs, METRICS, **OPTIONS, threads=1)


def assert_equal_reports(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


def test_chunks_blocks_and_threads_change_nothing(single, monkeypatch):
    models, obs, whole = single
    lazy = {"a": models["a"].chunk(time=17, member=4), "b": models["b"].chunk(lat=2)}
    assert_equal_reports(fq.verify(samples(lazy), obs.chunk(time=200), METRICS, **OPTIONS), whole)
    monkeypatch.setattr(summing, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(summing, "_FEWEST_BLOCK_POINTS", 250)
    one, three = (fq.verify(samples(models), obs, METRICS, **OPTIONS, threads=n) for n in (1, 3))
    assert_equal_reports(one, whole)
    xr.testing.assert_identical(one, three)


def test_merged_reports_equal_one_run(single):
    models, obs, whole = single
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "too few init times")
        reports = [
            fq.verify(
                samples({n: x.isel(time=part) for n, x in models.items()}), obs, METRICS, **OPTIONS
            )
            for part in (slice(40, None), slice(1, 39, 2), 39, slice(0, 39, 2))
        ]
        merged = fq.merge_reports([fq.merge_reports(reports[:2]), *reports[2:]])
    assert_equal_reports(merged, whole)
    with pytest.raises(
        ValueError, match=r"init time 2020-01-01.* both reports\[0\] and reports\[1\]"
    ):
        fq.merge_reports([whole, reports[3]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"regions": {"north": {"lat": slice(30, 60)}}}, "their regions"),
        ({"weights": None}, "their weights"),
        ({"metrics": ["crps"]}, "their metrics"),
    ],
)
def test_unlike_reports_are_not_merged(archive, change, message):
    models, obs, _ = archive
    options = {"regions": {"north": {"lat": slice(0, 60)}}}
    first = fq.verify(fq.Samples(models["a"][:12]), obs, **options)
    second = fq.verify(fq.Samples(models["a"][12:]), obs, **options | change)
    with pytest.raises(ValueError, match=message):
        fq.merge_reports([first, second])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda field: {"weights": field}, "in weights"),
        (lambda field: {"metrics": "brier", "thresholds": field}, "in the threshold"),
        (lambda field: {"regions": {"land": field > 0.5}}, "in the region 'land'"),
        (lambda field: {"by": field > 0.5}, "in the grouping"),
    ],
)
def test_reports_merge_only_if_made_with_equal_fields(archive, options, message):
    models, obs, _ = archive
    field, x = abs(obs[0]), models["a"]
    first = fq.verify(fq.Samples(x[:12]), obs, **options(field))
    same, other = (
        fq.verify(fq.Samples(x[12:]), obs, **options(each)) for each in (field.T, abs(obs[1]))
    )
    whole = fq.verify(fq.Samples(x), obs, **options(field))
    assert_equal_reports(fq.merge_reports([first, same]), whole)
    with pytest.raises(ValueError, match=f"differ {message}"):
        fq.merge_reports([first, other])


def test_sums_that_do_not_line_up_are_not_merged(archive):
    models, obs, _ = archive

    def report(part, **labels):
        forecasts = {name: x[part].assign_coords(labels) for name, x in models.items()}
        return fq.verify(samples(forecasts), obs, "brier", thresholds=[0, 1], over="time")

    later = slice(12, None)
    first, second = report(slice(12)), report(later)
    for other, message in (
        (second.sel(model=["b"]), "lost some of its models"),
        (second.sel(threshold=[1]), "'threshold' labels differ"),
        (report(later, lon=(obs.lon + 180) % 360 - 180), "'lon' labels differ"),
        (report(later, step=("step", [24, 48], {"units": "hours"})), "different types"),
    ):
        with pytest.raises(ValueError, match=message):
            fq.merge_reports([first, other])


def test_intervals_of_different_levels_are_not_mixed(archive):
    models, obs, _ = archive
    ends = xr.Dataset({"lower": models["a"].min("member"), "upper": models["a"].max("member")})
    assert "interval_score" not in fq.verify(ends, obs)
    wide, narrow = ends.assign_attrs(alpha=0.1), ends.assign_attrs(alpha=0.5)
    with pytest.raises(ValueError, match=r"alpha 0\.1 and the model 'b' for 0\.5"):
        fq.verify({"a": wide, "b": narrow}, obs)
    both = xr.concat([ends, ends], pd.Index([0.1, 0.5], name="alpha"))
    with pytest.raises(ValueError, match="one level at a time"):
        fq.verify({"a": both, "b": narrow}, obs)
    halves = wide.isel(time=slice(12)), narrow.isel(time=slice(12, None))
    with pytest.raises(ValueError, match=r"labels disagree.*alpha"):
        fq.merge_reports([fq.verify(half, obs) for half in halves])


def test_reports_of_other_grids_or_quantities_are_not_merged(archive):
    models, obs, _ = archive
    first, later = fq.verify(fq.Samples(models["a"][:12]), obs), models["a"][12:]
    for other, message in ((later.sel(lat=[0, 30]), "grid"), (later.rename("d2m"), "quantity")):
        with pytest.raises(ValueError, match=f"differ in their {message}"):
            fq.merge_reports([first, fq.verify(fq.Samples(other), obs)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"regions": {"arctic": {"lat": slice(80, 90)}}},
            "'arctic' names what the forecast lacks: no lat matches 80:90",
        ),
        ({"regions": {"none": xr.DataArray(False)}}, "'none' is empty"),
        ({"regions": {"half": xr.DataArray(0.5)}}, "'half' must be a mask"),
        ({"regions": {"x": {"height": 2}}}, "selects by 'height'"),
        ({"metrics": ["crsp"]}, "unknown metric 'crsp': choose among crps"),
        ({"metrics": ["log"]}, "model 'a' cannot give the metric 'log'"),
        ({"metrics": ["coverage"]}, "'coverage': it is for intervals"),
        ({"metrics": ["brier"]}, "thresholds="),
        ({"metrics": "crps", "thresholds": 1}, "for the metrics brier, rps"),
        ({"reference": "c"}, "'c' is no model; choose among 'a', 'b', 'climatology'"),
        ({"reference": "climatology"}, "needs observations from other years"),
        ({"by": "time.moon"}, "one of year, season"),
        ({"weights": xr.DataArray(np.ones(12), dims="month")}, "needs a distinct label"),
        ({"by": "step"}, "two dimensions 'step'"),
        ({"by": xr.DataArray(1, name="crps")}, "needs the name 'crps'"),
        ({"over": "height"}, "over=height"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"weights": xr.DataArray(-1.0)}, "weights"),
    ],
)
def test_bad_requests_name_their_cause(archive, options, message):
    models, obs, _ = archive
    with pytest.raises(ValueError, match=message):
        fq.verify(samples(models), obs, **options)


def test_what_a_request_names_in_vain_is_reported(archive):
    models, obs, _ = archive
    with pytest.raises(ValueError, match="'two' names what the forecast lacks: no lon matches 61"):
        fq.verify(fq.Samples(models["a"]), obs, regions={"two": {"lon": [0, 61]}})

    both, observed = (xr.Dataset({"t2m": each, "d2m": each}) for each in (models["a"], obs))
    with pytest.warns(RuntimeWarning, match="d2m are left out"):
        fq.verify(samples({"a": both[["t2m"]], "b": both}), observed)
    with pytest.raises(ValueError, match="d2m and t2m, which are different variables"):
        fq.verify(samples({"a": both.t2m, "b": both.d2m}), observed)


def test_bad_forecasts_name_their_cause(archive):
    models, obs, _ = archive
    a, b = models.values()
    with pytest.raises(ValueError, match="in common"):
        fq.verify({"a": fq.Samples(a[:5]), "b": fq.Samples(b[5:])}, obs)
    with pytest.raises(ValueError, match="in common"):
        fq.verify({"a": fq.Samples(a.where(a.lat > 0)), "b": fq.Samples(b.where(b.lat < 0))}, obs)
    with pytest.raises(ValueError, match="'rank': ranks need Samples"):
        fq.verify(fq.Normal(a.mean("member"), 1), obs, "rank")
    with pytest.raises(ValueError, match="one model alone"):
        fq.verify(fq.Samples(a), obs, "uncertainty")
    with pytest.raises(ValueError, match="would count twice"):
        fq.verify(fq.Samples(a[[0, 1, 0]]), obs)
    with pytest.raises(ValueError, match="no forecast; verify the models"):
        fq.verify(fq.decompose([fq.Samples(a), fq.Samples(b)]).epistemic, obs)
    with pytest.raises(TypeError, match="wrap it"):
        fq.verify(a, obs)
    with pytest.raises(ValueError, match="units"):
        fq.verify({"a": fq.Samples(a), "b": fq.Samples(b.assign_attrs(units="degC"))}, obs)
