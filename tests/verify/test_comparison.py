"""Reports compare like with like: estimators, quantile levels, climatology and missing members."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

import fastuq as fq
from tests.verify import made
from tests.verify.made import assert_same, mean

SCORES = ["crps", "rmse", "mae", "brier"]


@pytest.fixture(scope="module")
def archive():
    """Two ensembles, a normal forecast, the observations, and those at the valid times."""
    models, obs = made.archive()
    a, b = models.values()
    normal = fq.Normal(a.mean("member"), a.std("member"))
    return a, b, normal, obs, made.observed(obs, a)


def station(data_dir, name, members):
    rows = pd.read_csv(data_dir / "stations" / name)
    rows = rows[[*rows.filter(regex=members), "obs"]].dropna().to_numpy()
    return rows[:, :-1], rows[:, -1]


def quantile_score(values, y, widths):
    gap = y - values
    return 2 * (gap * (values["quantile"] - (gap < 0)) * xr.DataArray(widths, dims="quantile")).sum(
        "quantile"
    )


@pytest.mark.parametrize("fair", [True, 0.25, False])
@pytest.mark.parametrize("weights", [None, [1.0, 2, 1, 0, 3, 1, 1]])
def test_brier_follows_fair_and_its_parts_add_up(archive, fair, weights):
    a, _, _, obs, y = archive
    table = fq.verify(fq.Samples(a, weights=weights, fair=fair), obs, "brier", thresholds=0.5)
    shares = xr.DataArray(weights or np.ones(7), {"member": a.member})
    above, pairs = a > 0.5, shares * shares.rename(member="other")
    wrong = (above != (y > 0.5)).weighted(shares).mean("member")
    differ = above != above.rename(member="other")
    plain, distinct = (
        mean(wrong - differ.weighted(each).mean(["member", "other"]) / 2)
        for each in (pairs, pairs.where(pairs.member != pairs.other, 0))
    )
    assert_same(table.brier, fair * distinct + (1 - fair) * plain)
    assert_same(table.brier_correction, fair * (plain - distinct))
    assert_same(table.brier_reliability - table.brier_resolution + table.brier_uncertainty, plain)


def test_brier_does_not_favour_the_larger_part_of_one_ensemble(data_dir):
    members, obs = station(data_dir, "rain.csv", r"^P\d+$")

    def skill(**fair):
        models = {
            "few": fq.Samples(members[:, :8], **fair),
            "many": fq.Samples(members[:, 8:], **fair),
        }
        table = fq.verify(models, obs, "brier", thresholds=[1, 5], reference="many")
        return table.sel(model="few")

    assert (skill(fair=False).brier_skill_upper < 0).all()
    assert ((skill().brier_skill_lower < 0) & (skill().brier_skill_upper > 0)).all()


def test_an_ensemble_is_as_fair_as_the_least_fair_model(archive):
    a, b, normal, obs, y = archive
    fair, plain = (mean(made.crps(a, y, fair=each)) for each in (True, False))
    spaced = fq.Samples(b.assign_attrs(member_kind="quantiles"))
    for other in (normal, b.mean("member"), spaced, fq.Samples(b, fair=False)):
        table = fq.verify({"a": fq.Samples(a), "other": other}, obs)
        assert_same(table.crps.sel(model="a"), plain)
        assert table.comparison == "Forecasts are scored as issued."
        table = fq.verify({"a": fq.Samples(a, fair=True), "other": other}, obs)
        assert_same(table.crps.sel(model="a"), fair)
        assert "a as if with endless members (fair), other as issued" in table.comparison
    table = fq.verify({"a": fq.Samples(a), "b": fq.Samples(b)}, obs)
    assert_same(table.crps.sel(model="a"), fair)
    assert table.comparison == "Ensembles are scored as if with endless members (fair)."


def test_plain_arrays_and_datasets_remember_whether_fair_was_given(archive):
    a, _, _, obs, y = archive
    x, truth = a.transpose(*y.dims, "member").values, y.values
    for given, fair in (({}, False), ({"fair": True}, True)):
        crps = made.crps(a, y, fair=fair)
        table = fq.verify({"a": fq.Samples(x, **given), "b": fq.Normal(truth, 1)}, truth)
        assert table.crps.sel(model="a") == pytest.approx(float(crps.mean()))
        models = {"a": fq.Samples(a.to_dataset(), **given), "b": obs.to_dataset()}
        assert_same(fq.verify(models, obs).t2m_crps.sel(model="a"), mean(crps))


def test_a_raw_ensemble_meets_its_fit_as_issued(data_dir):
    raw, obs = (
        fq.open_forecast(data_dir / "glofas" / f"*{kind}_G0518.nc").dis24.load()
        for kind in ("reforecast", "reanalysis")
    )
    past, later = raw.sel(time=slice("2008")), raw.sel(time=slice("2009", None))
    emos = fq.postprocess.Emos(family="normal", transform="sqrt").fit(
        fq.Samples(past), obs, dim="time"
    )
    fitted = emos.predict(fq.Samples(later))

    def leads_lost(**fair):
        models = {"raw": fq.Samples(later, **fair), "fitted": fitted}
        return int((fq.verify(models, obs, "crps", reference="raw").crps_skill_upper < 0).sum())

    assert leads_lost() <= 3
    assert leads_lost(fair=True) >= 10


@pytest.mark.parametrize("levels", [[0.25, 0.5, 0.75], [0.05, 0.5, 0.95], [0.9]])
def test_a_forecast_has_no_skill_against_its_own_quantiles(archive, levels):
    a, _, normal, obs, _ = archive
    weighted = fq.Samples(a, weights=np.arange(1.0, 8))
    for forecast in (fq.Samples(a), weighted, normal, fq.Censored(normal, 0)):
        models = {"whole": forecast, "part": fq.Quantiles(fq.quantile(forecast, levels))}
        # One level gives no median and no probability.
        scores, limit = (SCORES, 0.5) if len(levels) > 1 else (["crps", "rmse"], None)
        table = fq.verify(models, obs, scores, thresholds=limit, reference="whole")
        for name in scores:
            np.testing.assert_allclose(table[f"{name}_skill"], 0, atol=1e-12)


@pytest.mark.parametrize("levels", [[0.25, 0.5, 0.75], [0.05, 0.5, 0.95]])
def test_magdeburg_against_its_own_quantiles(data_dir, levels):
    members, obs = station(data_dir, "Magdeburg.csv", r"^forc\.\d+$")
    part = fq.Quantiles(np.quantile(members, levels, axis=1), 0, levels=levels)
    table = fq.verify({"whole": fq.Samples(members), "part": part}, obs, reference="whole")
    np.testing.assert_allclose(table.crps_skill, 0, atol=1e-12)


def test_all_models_are_scored_at_the_shared_levels(archive):
    a, b, normal, obs, y = archive
    shared = [1 / 3, 0.5, 0.9]
    first = a.quantile([0, 0.1, *shared, 1], "member")
    second = b.quantile([0.9, 0.7, 0.5, 1 / 3, 0], "member")
    rounded = np.float32([0.9, 0.7, 0.5, 0.3333, 0]).astype(float)
    models = {
        "first": fq.Quantiles(first),
        "second": fq.Quantiles(second.assign_coords(quantile=rounded).chunk(time=7)),
        "normal": normal,
        "point": a.mean("member"),
    }
    table = fq.verify(models, obs, "crps")
    z = xr.DataArray(stats.norm.ppf(shared), {"quantile": shared})
    issued = first, second, normal.mu + normal.sigma * z, normal.mu + 0 * z
    for name, values in zip(models, issued, strict=True):
        expected = quantile_score(values.sel(quantile=shared), y, [5 / 12, 17 / 60, 0.3])
        assert_same(table.crps.sel(model=name), mean(expected))
    assert "quantiles at 0.333333, 0.5, 0.9 " in table.comparison
    with pytest.raises(ValueError, match=r"share no quantile level.*fastuq\.quantile"):
        fq.verify({"a": models["first"], "b": fq.Quantiles(second.sel(quantile=[0.7]))}, obs)


def test_a_case_that_lacks_a_shared_level_is_left_out(archive):
    a, _, normal, obs, _ = archive
    values = a.quantile([0.1, 0.5, 0.9], "member")
    values[0, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="60 case"):
        table = fq.verify({"part": fq.Quantiles(values), "normal": normal}, obs)
    assert (table["count"] == 23 * 30).all()


def test_a_fair_ensemble_beside_quantiles_is_corrected_for_its_size():
    rng, levels = np.random.default_rng(0), [0.25, 0.5, 0.75]
    members, obs = rng.normal(size=(20_000, 12)), rng.normal(size=20_000)
    true = fq.Quantiles(np.broadcast_to(stats.norm.ppf(levels), (obs.size, 3)), levels=levels)
    skill = {}
    for fair in (None, True):
        models = {"draws": fq.Samples(members, fair=fair), "true": true}
        skill[fair] = fq.verify(models, obs, "crps", reference="draws").crps_skill[1]
    assert skill[None] > 0.05
    assert abs(skill[True]) < 0.01


def record(years, freq, correlation, stations):
    """Standard normal observations, and zeros at the dates that are to be verified."""
    times = pd.date_range("2001", f"{2000 + years}-12-31", freq=freq)
    noise = np.random.default_rng(years).normal(size=(times.size + 50, stations))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[50:]
    obs = xr.DataArray(values, {"time": times, "station": range(stations)})
    return obs, xr.zeros_like(obs[:: 1 if freq == "MS" else 7])


@pytest.mark.parametrize("case", [(10, "MS", 0, 400), (10, "D", 0.8, 60), (4, "D", 0.8, 150)])
def test_the_true_distribution_has_no_skill_against_climatology(case):
    obs, zeros = record(*case)
    table = fq.verify(fq.Normal(zeros, 1), obs, SCORES, thresholds=0.5, reference="climatology")
    assert "Climatology is corrected for its size" in table.comparison
    skills = [table[f"{name}_skill"] for name in SCORES]
    quartiles = xr.DataArray(stats.norm.ppf([0.25, 0.5, 0.75]), {"percentile": [25, 50, 75]})
    table = fq.verify(fq.Quantiles(zeros + quartiles), obs, reference="climatology")
    skills += [table.crps_skill, table.rmse_skill]
    always_dry = fq.verify(zeros, np.maximum(obs - 0.1, 0) ** 2, "mae", reference="climatology")
    np.testing.assert_allclose([*skills, always_dry.mae_skill], 0, atol=0.02)


@pytest.mark.parametrize("members", [3, 7, 11, 49])
def test_a_corrected_score_of_0_is_exactly_0(members):
    """One wet member, or one wet year, among dry ones is within chance of a dry day."""
    obs, zeros = record(members + 1, "MS", 0, 1)
    wet = 0.3 * (obs.time.dt.year == 2001).astype(np.float32) + xr.zeros_like(obs, np.float32)
    values = zeros[12:] + xr.DataArray(np.arange(members) == 0, dims="member")
    options = {"thresholds": 0, "reference": "climatology"}
    table = fq.verify(fq.Samples(values), wet, ["brier", "rmse"], **options)
    assert table.brier == table.brier_climatology == table.rmse_climatology == 0
    assert table.brier_skill.isnull()


def test_always_dry_is_no_better_than_frankfurts_climatology(data_dir):
    rows = pd.read_csv(data_dir / "stations" / "rain.csv", parse_dates=["date"])
    obs = xr.DataArray(rows.obs.values, {"time": rows.date.values})
    table = fq.verify(0 * obs, obs, "mae", reference="climatology")
    assert abs(table.mae_skill) < 0.02
    assert "Every mae is that of the median" in table.comparison


def test_the_mean_number_of_members_and_nan_policy(archive):
    a, b, normal, obs, y = archive
    diverged = a.where((a.member < 2) | (a.step < a.step[1]) | (a.lat < 60))
    models = {"a": fq.Samples(diverged), "b": fq.Samples(b), "normal": normal}
    table = fq.verify(models, obs)
    assert_same(table.members.sel(model="a"), mean(diverged.count("member")))
    np.testing.assert_allclose(table.members[1:], [[5, 5], [np.nan, np.nan]])
    assert "members" not in fq.verify(normal, obs)

    with pytest.warns(RuntimeWarning, match="144 case"):
        whole = fq.verify(models, obs, nan_policy="propagate")
    complete = diverged.notnull().all("member")
    assert_same(whole.crps.sel(model="b"), mean(made.crps(b, y, fair=False).where(complete)))
    np.testing.assert_allclose(whole.members.sel(model="a"), 7)
    assert "Cases that lack a member are left out" in whole.comparison
    with pytest.raises(ValueError, match="model 'a' has 720 missing value"):
        fq.verify(models, obs, nan_policy="raise")
    with pytest.raises(ValueError, match=r"obs has \d+ missing value"):
        fq.verify(normal, obs.where(obs < 2), nan_policy="raise")
    assert_same(fq.verify(fq.Samples(b), obs, nan_policy="raise").crps, mean(made.crps(b, y)))
    with pytest.raises(ValueError, match="nan_policy must be one of"):
        fq.verify(normal, obs, nan_policy="skip")


def test_the_command_compares_on_the_same_terms(fastuq, archive):
    a, _, _, obs, y = archive
    files = {
        "a": a,
        "o": obs,
        "mean": a.mean("member"),
        "part": a.quantile([0.25, 0.5, 0.75], "member"),
        "gaps": a.where((a.member < 2) | (a.lat < 60)),
    }
    for name, values in files.items():
        values.to_netcdf(f"{name}.nc")

    def first_row(flags):
        summary = fastuq(f"verify {flags} --obs o.nc")
        assert summary["warnings"] == []
        return summary["results"][0] | {"comparison": summary["comparison"]}

    for flag, fair in (("", False), ("--fair true", True)):
        row = first_row(f"--model a=a.nc --model mean=mean.nc {flag}")
        assert row["crps"] == pytest.approx(float(mean(made.crps(a, y, fair=fair))[0]))
        assert ("endless" in row["comparison"]) == fair
    row = first_row("--model a=a.nc --model part=part.nc --reference part")
    assert row["crps_skill"] == pytest.approx(0, abs=1e-12)
    assert first_row("gaps.nc --weights none")["members"] == pytest.approx(6)
    assert first_row("gaps.nc --nan-policy propagate")["count"] == 24 * 24
    assert "--nan-policy is 'raise'" in fastuq.error("verify gaps.nc --obs o.nc --nan-policy raise")


def test_skill_on_the_starts_of_a_fit_is_refused():
    models, obs = made.archive(starts=40, members=[7])
    a = models["a"]
    raw, later = fq.Samples(a), fq.Samples(a[30:])
    fitted = fq.postprocess.Emos().fit(fq.Samples(a[:30]), obs, dim="time").predict(raw)
    reordered = fq.Samples(a[::-1].rename(time="init_time"))
    for forecasts, seen in (
        ({"fitted": fitted, "raw": raw}, 30),
        ({"raw": reordered, "fitted": fitted}, 30),
        ({"raw": fq.Samples(a[28:]), "fitted": fitted}, 2),
    ):
        with pytest.raises(ValueError, match=f"'fitted' .* seen {seen} of .*cross_predict"):
            fq.verify(forecasts, obs)
    with pytest.raises(ValueError, match="the forecast comes from a fit"):
        fq.verify(fitted, obs, reference="climatology")

    assert (fq.verify(fitted, obs)["count"] == 40 * 30).all()
    both = {"raw": raw, "fitted": fitted}
    with pytest.warns(RuntimeWarning, match="left out for every model"):
        tables = [fq.verify({"raw": later, "fitted": fitted}, obs)]
    tables.append(fq.verify(both, obs.where(obs.time >= a.time[30].values)))
    tables.append(fq.verify(both, obs, weights=a.time >= a.time[30].values))
    assert all((table["count"] == 10 * 30).all() for table in tables)


def test_a_seasonal_fit_has_no_skill_in_years_that_it_has_not_seen(data_dir):
    rain = fq.open_forecast(data_dir / "nmme" / "UCSB.PRCP.nc").prcp.squeeze("M", drop=True)
    obs = rain[:, 2:-2, 2:-2].coarsen(Y=4, X=4).mean().load()
    members = fq.open_forecast(data_dir / "nmme" / "CCSM4.PRCP.nc").prec
    raw, emos = (
        fq.Samples(members.sel(Y=obs.Y, X=obs.X).load()),
        fq.postprocess.Emos(family="normal"),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Nothing is observed at sea.
        fitted = emos.fit(raw, obs, dim="S").predict(raw)
        held_out = emos.cross_predict(raw, obs, dim="S")
    with pytest.raises(ValueError, match="has seen 30 of these dates"):
        fq.verify(fitted, obs, reference="climatology")
    assert fq.verify(held_out, obs, "crps", reference="climatology").crps_skill < 0.01


def test_reports_on_other_terms_are_not_merged(archive):
    a, _, _, obs, _ = archive
    early, late = a[:12], a[12:]
    for first, second, message in (
        (
            fq.verify(fq.Samples(early), obs),
            fq.verify(fq.Samples(late), obs, nan_policy="propagate"),
            "whole ensembles",
        ),
        (
            fq.verify(fq.Quantiles(early.quantile([0.1, 0.9], "member")), obs),
            fq.verify(fq.Quantiles(late.quantile([0.2, 0.8], "member")), obs),
            "their levels",
        ),
        (
            fq.verify({"a": fq.Samples(early, fair=True), "b": early.mean("member")}, obs),
            fq.verify({"a": fq.Samples(late), "b": late.mean("member")}, obs),
            "the same fair=",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            fq.merge_reports([first, second])


def test_compared_quantiles_keep_the_tails_of_their_quantity():
    values = xr.DataArray([[0.5, 3.0, 6.0]] * 2, {"quantile": [0.1, 0.5, 0.9]}, ("x", "quantile"))
    forecast = fq.Quantiles(values.assign_attrs(units="degC"))
    obs = xr.DataArray([2.0, 4.0], dims="x")
    report = fq.verify({"a": forecast, "b": forecast}, obs, metrics="brier", thresholds=[0])
    np.testing.assert_allclose(report.brier, 0.02**2)  # The lowest segment reaches 0 at 2 %.


def test_a_skewed_climate_has_no_mae_skill_against_climatology():
    time = {"time": xr.date_range("2000", "2009-12-31")}
    obs = xr.DataArray(np.random.default_rng(0).normal(size=len(time["time"])).clip(0) ** 2, time)
    truth = fq.Squared(fq.Censored(fq.Normal(0 * obs, 1.0), 0))
    table = fq.verify(truth, obs, "mae", reference="climatology")
    assert table.mae == pytest.approx(float(obs.mean()))  # The median is 0.
    assert abs(table.mae_skill) < 0.02
