"""Every consumer binds its inputs alike, whether they are in memory, in dask or in files.

The forecast is on (start, lead). The weights, groups and thresholds lie on the observations'
`time`, and so belong to the valid time. The observations come in a Dataset, in another order.
"""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastuq as fq
from fastuq import conformal, diagnostics, postprocess
from fastuq._cli import main

RNG = np.random.default_rng(0)
DAYS, STARTS, LEADS = pd.date_range("2024-01-01", periods=122), 120, [1, 2]
X = RNG.normal(size=(STARTS, 2, 3, 5))
Y = RNG.normal(size=(len(DAYS), 3))
SITES = ["a", "b", "c"]
MEMBERS = xr.DataArray(
    X,
    {"time": DAYS[:STARTS], "step": pd.to_timedelta(LEADS, "D"), "site": SITES, "number": range(5)},
    name="t",
)
TRUTH = xr.DataArray(Y, {"time": DAYS, "site": SITES})
OBS = xr.Dataset({"other": TRUTH + 9, "t": TRUTH}).isel(site=[2, 0, 1])
WEIGHTS = xr.DataArray(RNG.uniform(0.1, 3, len(DAYS)), {"time": DAYS}, name="w")
GROUPS = xr.DataArray((np.arange(len(DAYS)) >= 50).astype(int), {"time": DAYS}, name="g")
LIMITS = xr.DataArray(RNG.normal(size=len(DAYS)), {"time": DAYS}, name="limit")

# The reference: plain indexing by valid time, as (start, lead, site).
VALID = np.add.outer(np.arange(STARTS), LEADS)
OBSERVED = Y[VALID]
W, G, LIMIT = (np.repeat(a.values[VALID][..., None], 3, -1) for a in (WEIGHTS, GROUPS, LIMITS))
ERROR = X.mean(-1) - OBSERVED
OVER = ("time", "site")


def mean(values, where=1):
    return (W * where * values).sum((0, 2)) / (W * where).sum((0, 2))


@pytest.fixture(params=["memory", "dask"])
def held(request):
    return (lambda data: data) if request.param == "memory" else lambda data: data.chunk(time=50)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, data in {"f": MEMBERS, "o": OBS, "w": WEIGHTS, "g": GROUPS, "l": LIMITS}.items():
        data.to_netcdf(f"{name}.nc")

    def run(line):
        if main([*line.split(), "-o", "out.nc", "--overwrite", "--memory", "200kB"]):
            raise ValueError(capsys.readouterr().err)
        return xr.load_dataset("out.nc", decode_timedelta=True)

    return run


def test_weights(held):
    forecast, obs, weights = fq.Samples(held(MEMBERS)), held(OBS), held(WEIGHTS)
    rmse = np.sqrt(mean(ERROR**2))
    assert_allclose(fq.verify(forecast, obs, "rmse", weights=weights).rmse, rmse)
    assert_allclose(diagnostics.spread_skill(forecast, obs, dim=OVER, weights=weights).rmse, rmse)
    lowest = mean(X.min(-1) > OBSERVED)
    assert_allclose(
        fq.verify(forecast, obs, "rank", weights=weights)["rank"].sel(rank_bin=1), lowest
    )
    ranks = diagnostics.rank_histogram(forecast, obs, dim=OVER, weights=weights)
    assert_allclose(ranks.sel(rank=1), lowest)
    pit = diagnostics.pit_histogram(forecast, obs, bins=6, dim=OVER, weights=weights)
    assert_allclose(pit.isel(pit=0), lowest)
    centre = held(MEMBERS).mean("number")
    band = xr.Dataset({"lower": centre - 1, "upper": centre + 1}, attrs={"alpha": 0.1})
    covered = mean(abs(ERROR) <= 1)
    found = conformal.evaluate(band, obs.t, alpha=0.1, dim=OVER, weights=weights)
    assert_allclose(found.coverage, covered)
    assert_allclose(fq.verify(band, obs.t, weights=weights).coverage, covered)


def test_groups(held):
    forecast, obs, groups = fq.Samples(held(MEMBERS)), held(OBS), held(GROUPS)
    counts = np.stack([(label == G).sum((0, 2)) for label in (0, 1)], axis=-1)
    report = fq.verify(forecast, obs, "mae", by=groups)
    assert_allclose(report["count"].transpose("step", "g"), counts)
    split = conformal.Split("absolute", alpha=0.5).fit(
        forecast, obs, dim="time", pool="site", groups=groups
    )
    assert_allclose(split.counts, counts)
    assert_allclose(split.predict(forecast, groups=groups).upper, upper_ends())
    emos = postprocess.Emos("normal").fit(forecast, obs, dim="time", pool="site", groups=groups)
    named = groups.rename(time="valid_time")
    same = postprocess.Emos("normal").fit(forecast, obs, dim="time", pool="site", groups=named)
    assert_allclose(
        emos.predict(forecast, groups=groups).mu, same.predict(forecast, groups=named).mu
    )


def upper_ends():
    """Of split conformal intervals at the level 0.5, for each lead and group."""
    widths = np.empty(G.shape)
    for lead, label in np.ndindex(2, 2):
        own = G[:, lead] == label
        scores = np.sort(abs(ERROR[:, lead][own]))
        widths[:, lead][own] = scores[-(-(scores.size + 1) // 2) - 1]
    return X.mean(-1) + widths


def test_thresholds(held):
    forecast, obs, limits = fq.Samples(held(MEMBERS), fair=False), held(OBS), held(LIMITS)
    chance = (LIMIT[..., None] < X).mean(-1)
    assert_allclose(fq.probability(forecast, above=limits), chance)
    report = fq.verify(forecast, obs, "brier", thresholds=limits, weights=held(WEIGHTS))
    assert_allclose(report.brier, mean((chance - (OBSERVED > LIMIT)) ** 2))


def test_commands(command):
    report = command(
        "verify f.nc --obs o.nc --metric rmse,brier --no-fair "
        "--weights w.nc --by g.nc --threshold l.nc"
    )
    chance = (LIMIT[..., None] < X).mean(-1)
    for label in (0, 1):
        assert_allclose(report.rmse.sel(g=label), np.sqrt(mean(ERROR**2, label == G)))
        brier = mean((chance - (OBSERVED > LIMIT)) ** 2, label == G)
        assert_allclose(report.brier.sel(g=label), brier)
    scores = command("score f.nc --obs o.nc --rule squared_error --no-fair").score
    assert_allclose(scores, ERROR**2)
    shared = "--pool site --groups g --features g.nc"
    command(f"calibrate f.nc --obs o.nc --method split --score absolute --alpha 0.5 {shared}")
    conformal.load("out.nc").save("c.nc")
    found = command("intervals f.nc --calibration c.nc --groups g --features g.nc")
    assert_allclose(found.upper, upper_ends())
    command(f"fit f.nc --obs o.nc --family normal {shared}")
    forecast = fq.Samples(MEMBERS)
    emos = postprocess.Emos("normal").fit(forecast, OBS, dim="time", pool="site", groups=GROUPS)
    predicted = (
        each.predict(forecast, groups=GROUPS).mu for each in (emos, postprocess.load("out.nc"))
    )
    assert_allclose(*predicted, atol=1e-6)


REPEATED = MEMBERS.isel(time=[*range(STARTS), 3])
POOLERS = [
    fq.verify,
    diagnostics.spread_skill,
    diagnostics.rank_histogram,
    diagnostics.pit_histogram,
    lambda x, y: diagnostics.retention_curve(fq.score(x, y), fq.entropy(x)),
    lambda x, y: conformal.evaluate((fq.quantile(x, 0.1), fq.quantile(x, 0.9)), y, alpha=0.2),
    lambda x, y: conformal.Split().fit(x, y, dim="time"),
    lambda x, y: postprocess.Emos().fit(x, y, dim="time"),
]


@pytest.mark.parametrize("consumer", POOLERS)
def test_a_repeated_start_is_refused(held, consumer):
    with pytest.raises(ValueError, match=r"2024-01-04.*count twice"):
        consumer(fq.Samples(held(REPEATED)), held(OBS))


@pytest.mark.parametrize("line", ["verify", "score --mean-over time", "calibrate", "fit"])
def test_a_repeated_start_is_refused_by_commands(command, line):
    REPEATED.to_netcdf("twice.nc")
    name, *flags = line.split()
    with pytest.raises(ValueError, match=r"2024-01-04.*count twice"):
        command(" ".join([name, "twice.nc --obs o.nc", *flags]))


@pytest.mark.parametrize("consumer", [fq.verify, diagnostics.spread_skill])
def test_a_time_that_could_be_either_is_refused(consumer):
    with pytest.raises(ValueError, match="could be the start or the valid time"):
        consumer(fq.Samples(MEMBERS), OBS, weights=WEIGHTS[1:])


def test_reports_compare_their_units_as_fields_do():
    def report(starts, units):
        return fq.verify(fq.Samples(MEMBERS[starts].assign_attrs(units=units)), OBS, "bias")

    first, rest = slice(60), slice(60, None)
    merged = fq.merge_reports([report(first, "K"), report(rest, "kelvin")])
    assert_allclose(merged.bias, ERROR.mean((0, 2)))
    with pytest.raises(ValueError, match=r"'K'.*'degC'"):
        fq.merge_reports([report(first, "K"), report(rest, "degC")])


def test_calibrate_reads_quantiles_as_the_library_does(command):
    quantiles = fq.quantile(fq.Samples(MEMBERS), [0.05, 0.5, 0.95])
    quantiles.to_netcdf("q.nc")
    command("calibrate q.nc --obs o.nc --method split --score cqr")
    expected = conformal.Split("cqr").fit(fq.Quantiles(quantiles), OBS, dim="time")
    assert_allclose(conformal.load("out.nc").thresholds, expected.thresholds)


def test_weights_with_both_times_or_a_spare_dimension_are_the_same_weights():
    forecast = fq.Samples(MEMBERS)
    expected = diagnostics.spread_skill(forecast, OBS, weights=WEIGHTS)
    by_case = WEIGHTS.rename(time="valid_time").sel(valid_time=MEMBERS.time + MEMBERS.step)
    for weights in (by_case, by_case.drop_vars("step"), WEIGHTS.expand_dims(version=1)):
        found = diagnostics.spread_skill(forecast, OBS, weights=weights)
        xr.testing.assert_allclose(found, expected)


def test_past_observations_with_other_dimensions_are_refused():
    days = pd.date_range("2021-01-01", "2023-12-31")
    past = xr.DataArray(np.zeros((len(days), 3, 2)), {"time": days, "site": SITES, "run": [0, 1]})
    with pytest.raises(ValueError, match=r"climatology has the dimension\(s\) \(run: 2\)"):
        fq.probability(fq.Samples(MEMBERS), event=">p90", climatology=past)
    with pytest.raises(ValueError, match=r"climatology has the dimension\(s\) \(run: 2\)"):
        fq.verify(fq.Samples(MEMBERS), TRUTH, "acc", climatology=past.rename("t"))


MODELS = xr.concat([MEMBERS, MEMBERS**2], "model")
BY_SITE = xr.DataArray([1.0, 2.0, 3.0], {"site": SITES})
BY_MODEL = xr.DataArray([1.0, 3.0], dims="model")
BY_MEMBER = xr.DataArray([1.0, 2, 3, 4, 5], dims="number")
# For each argument: a field, and a call that takes the forecast's members and that argument.
ARGUMENTS = {
    "obs": (TRUTH, lambda x, given: fq.score(fq.Samples(x), given)),
    "truth": (TRUTH, lambda x, given: fq.divergence(fq.Samples(x), fq.Normal(given, 1.0))),
    "sigma": (BY_SITE, lambda x, given: fq.entropy(fq.Normal(x, given))),
    "member weights": (BY_MEMBER, lambda x, given: fq.entropy(fq.Samples(x, weights=given))),
    "model weights": (
        BY_MODEL,
        lambda x, given: fq.quantile(fq.Samples(x), 0.5, dim="model", weights=given),
    ),
    "gamma": (BY_SITE, lambda x, given: fq.entropy(fq.Samples(x), fq.GaussianKernel(given))),
    "bound": (
        BY_SITE,
        lambda x, given: fq.entropy(fq.Samples(x), fq.ThresholdWeighted("crps", given)),
    ),
    "threshold": (BY_SITE, lambda x, given: fq.probability(fq.Samples(x), above=given)),
    "levels": (BY_SITE / 4, lambda x, given: fq.quantile(fq.Samples(x), given)),
}


@pytest.mark.parametrize("argument", ARGUMENTS)
def test_a_dataset_goes_by_name_but_one_variable_takes_an_only_field(argument):
    field, call = ARGUMENTS[argument]
    t = MODELS[:, :3]
    expected, both = call(t, field), xr.Dataset({"t": t, "u": t})
    named, only = xr.Dataset({"u": field / 2, "t": field}), field.to_dataset(name="any")
    assert_allclose(call(both, named).t, expected)
    assert_allclose(call(both[["t"]], only).t, expected)
    if argument != "sigma":  # A Dataset among the parameters makes a forecast of its variables.
        assert_allclose(call(t, named), expected)
        assert_allclose(call(t, only), expected)
    for lacking in (named[["t"]], only):
        with pytest.raises(ValueError, match="has no variable"):
            call(both, lacking)


def test_the_weights_of_one_variable_do_not_serve_another():
    both, obs = xr.Dataset({"t": MEMBERS, "u": MEMBERS}), xr.Dataset({"t": TRUTH, "u": TRUTH})
    issued = conformal.Split(score="absolute").fit(fq.Samples(both), obs, dim="time")
    issued = issued.predict(fq.Samples(both))
    for mean in (
        lambda weights: fq.verify(fq.Samples(both), obs, "crps", weights=weights).u_crps,
        lambda weights: conformal.evaluate(issued, obs, weights=weights).u_width,
    ):
        assert_allclose(mean(xr.Dataset({"t": 1 / BY_SITE, "u": BY_SITE})), mean(BY_SITE))
        with pytest.raises(ValueError, match="weights has no variable 'u'"):
            mean(BY_SITE.to_dataset(name="t"))


def test_one_variable_meets_the_field_that_is_called_obs():
    obs = xr.Dataset({"height": BY_SITE, "obs": TRUTH})
    expected = fq.score(fq.Samples(MEMBERS), TRUTH)
    assert_allclose(fq.score(fq.Samples(MEMBERS), obs), expected)
    assert_allclose(fq.score(fq.Samples(MEMBERS.to_dataset()), obs).t, expected)


@pytest.mark.parametrize("event", [0, np.array([0]), {"t": ">0", "u": ">1"}])
def test_the_events_of_a_dataset_of_probabilities(event):
    chances = (MEMBERS > 0).mean("number")
    forecast = fq.Probabilities(xr.Dataset({"t": chances, "u": chances}), event)
    report = fq.verify(forecast, xr.Dataset({"t": TRUTH, "u": TRUTH}), "brier")
    happened = TRUTH.sel(time=MEMBERS.time + MEMBERS.step).drop_vars("time") > 0
    assert_allclose(report.t_brier.squeeze(), ((chances - happened) ** 2).mean(["time", "site"]))
