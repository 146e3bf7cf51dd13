"""Each refusal of the fitted models names a cure, and following it gives the right result."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq import conformal, postprocess
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate
from fastuq.postprocess import Emos
from tests.commands.conftest import fastuq  # noqa: F401
from tests.postprocess import histories

X, Y = histories.temperature(days=240)
RAIN, GAUGE = histories.rain(days=240)
NOISE = Y.copy(data=np.random.default_rng(1).normal(size=Y.shape)).drop_attrs().rename("u")
PLACE = NOISE[0].drop_vars("time")
LATER = X.assign_coords(time=X.time + pd.Timedelta(240, "D"))
NOON = X.assign_coords(time=X.time + pd.Timedelta(12, "h"))
TWICE = xr.concat([X, X], "member")
HALVES = xr.DataArray(np.arange(240) % 2, {"time": X.time})


def coverage(model, x=X, y=Y, new=None, given=None, **options):
    """How often the 90 % intervals for the `new` members hold the observations of the fit."""
    given = {key: options[key] for key in options.keys() & {"groups", "features"}} | (given or {})
    model.fit(fq.Samples(x), y, **{"dim": "time"} | options)
    found = model.predict(fq.Samples(x if new is None else new), **given)
    return share_inside(found, y.broadcast_like(x.isel(member=0)).sel(time=x.time))


def share_inside(found, y):
    is_fit = not isinstance(found, xr.Dataset)
    low, high = fq.quantile(found, [0.05, 0.95]) if is_fit else (found.lower, found.upper)
    return ((low.values <= y.values) & (y.values <= high.values)).mean()


def hindcast(folds, cases=240, **options):
    found = Emos().cross_predict(fq.Samples(X[:cases]), Y, dim="time", folds=folds, **options)
    return share_inside(found, Y[:cases])


def unlabelled(members):
    lower, upper = Split().fit(fq.Samples(X.values), Y.values, dim=0).predict(fq.Samples(members))
    return ((lower <= Y.values) & (Y.values <= upper)).mean()


def evaluated(**alpha):
    issued = Split().fit(fq.Samples(X), Y, dim="time").predict(fq.Samples(X))
    return evaluate(issued, Y, **alpha).coverage


def updated(days, window):
    model = Adaptive(window=window).fit(fq.Samples(X), Y, dim="time")
    issued, y = model.predict(fq.Samples(LATER)), Y.assign_coords(time=LATER.time)
    model.update(issued.isel(time=slice(100, 110)), y).update(issued.isel(time=days), y)
    return share_inside(model.predict(fq.Samples(X)), Y)


def converted(kind, past, new, **options):
    """`coverage` for forecasts that are already of their type."""
    return share_inside(kind().fit(past, Y, dim="time", **options).predict(new), Y)


def as_quantiles(levels):
    return fq.Quantiles(X.quantile(levels, "member"))


def one_variable(selected):
    model = Split().fit(fq.Samples(X.to_dataset()), Y, dim="time")
    return share_inside((model.variables["t2m"] if selected else model).predict(fq.Samples(X)), Y)


def refitted(refits):
    found = Emos(refits=refits).fit(fq.Samples(X), Y, dim="time").predict_refits(fq.Samples(X))
    return share_inside(found, Y)


def in_columns(order):
    mean, y = X.mean("member").to_pandas(), Y.to_pandas()
    lower, upper = Split().fit(mean, y, dim=0).predict(mean.reindex(columns=order))
    return ((lower <= y) & (y <= upper)).to_numpy().mean()


def of_variables(kind, forecast, obs, new=None):
    """`coverage` of t2m, by a model of a Dataset."""
    model = kind().fit(fq.Samples(forecast), obs, dim="time")
    found = model.predict(fq.Samples(forecast if new is None else new))
    return ((found.t2m_lower <= Y) & (Y <= found.t2m_upper)).mean()  # noqa: SIM300


def in_bands(count):
    return converted(Split, fq.Band(X - 1, X + 1, "member"), fq.Band(*BANDS[count], "member"))


def sets_coverage(model, new=None, **options):
    """For the classes cold and warm, whose chance is the share of the members that say so."""
    model.fit(CLASSES, (Y > 285) * 1, dim="time", **options)
    return evaluate(model.predict(CLASSES, **options if new is None else new), Y > 285).coverage


class MostProbable:
    """A score object for classes."""

    def score(self, forecast, obs):
        return -forecast.probabilities.isel({"class": obs.astype(int)})

    def region(self, forecast, cutoff):
        return -forecast.probabilities <= cutoff


def plain_evaluated(alpha, issued_for):
    issued = Split(alpha=issued_for).fit(MEAN.values, Y.values, dim=0).predict(MEAN.values)
    return np.mean(evaluate(issued, Y.values, alpha=alpha).coverage)


def jointly_evaluated(dim):
    issued = Split().fit(fq.Samples(X), Y, dim="time", joint="station").predict(fq.Samples(X))
    return evaluate(issued, Y, dim=dim, joint="station").joint_coverage


def coupled(weights):
    fitted = Emos().fit(fq.Samples(X), Y, dim="time").predict(fq.Samples(X))
    members = postprocess.couple(fitted, fq.Samples(X, weights=weights)).values
    return ((members.min("member") <= Y) & (Y <= members.max("member"))).mean()  # noqa: SIM300


def refitted_along(dim):
    x, y = X.rename(station=dim), Y.rename(station=dim)
    return share_inside(
        Emos(refits=5).fit(fq.Samples(x), y, dim="time").predict_refits(fq.Samples(x)), y
    )


def allowed(members, what):
    return {"new": members.assign_attrs(may_differ=what)}


def either(kind, message, wrong, *cures, **shared):
    """A row for each cure. The dicts hold the keywords of `coverage`, with "model" for `kind`'s."""

    def call(model=None, **options):
        return coverage(kind(**model or {}), **options)

    return [(message, partial(call, **shared | wrong), partial(call, **shared | c)) for c in cures]


def of_both(*row, **shared):
    return either(Split, *row, **shared) + either(Emos, *row, **shared)


def emos(message, wrong, *cures, **shared):
    return either(Emos, message, {"model": wrong}, *cures, **shared)


WET, ROOTS = {"x": RAIN, "y": GAUGE}, {"model": {"transform": "sqrt"}}
CENSOR = {"model": {"censor": (0, None)}}
MAXIMA, MEANS = (X.assign_attrs(cell_methods=f"time: {each}") for each in ("maximum", "mean"))
MEAN, DECILES = X.mean("member"), as_quantiles([0.1, 0.5, 0.9])
BOTH, OBSERVED = xr.Dataset({"t2m": X, "d2m": X - 2}), xr.Dataset({"t2m": Y, "d2m": Y - 2})
BANDS = {count: (X[..., :count] - 1, X[..., :count] + 1) for count in (7, 8)}
WARM = (0.1 + 0.8 * (X - 2 > 285).mean("member")).drop_attrs()
CHANCES = xr.concat([1 - WARM, WARM], "class")
CLASSES = fq.Categorical(CHANCES, "class")
THIRDS = xr.concat([1 - WARM, WARM / 2, WARM / 2], "class")
APS, POSTERIOR = partial(EpicScore, "aps"), {"posterior": CLASSES}
CURES = [
    (
        "select that variable, or pass a Dataset of observations",
        partial(of_variables, Split, BOTH, Y.rename("t2m")),
        partial(of_variables, Split, BOTH, OBSERVED),
    ),
    (
        r"'u' was not calibrated; select from",
        partial(of_variables, Split, BOTH, OBSERVED, BOTH.assign(u=X)),
        partial(of_variables, Split, BOTH, OBSERVED, BOTH[["t2m"]]),
    ),
    ("8 band.*pass as many", partial(in_bands, 7), partial(in_bands, 8)),
    (
        "do not apply to label sets; drop them",
        partial(sets_coverage, Split(bounds=(0, 1))),
        partial(sets_coverage, Split()),
    ),
    (
        "fitted with posterior=, so predict with it",
        partial(sets_coverage, APS(), {}, **POSTERIOR),
        partial(sets_coverage, APS(), **POSTERIOR),
    ),
    (
        "drop features= or posterior=",
        partial(sets_coverage, APS(), features=NOISE, **POSTERIOR),
        partial(sets_coverage, APS(), features=NOISE),
    ),
    (
        "pass posterior=, or drop it",
        partial(sets_coverage, APS(own_mass=False)),
        partial(sets_coverage, APS(own_mass=False), **POSTERIOR),
    ),
    (
        "fitted without posterior=, so predict without it",
        partial(sets_coverage, APS(), POSTERIOR),
        partial(sets_coverage, APS(), {}),
    ),
    (
        "drop features= or posterior=",
        partial(sets_coverage, APS(), POSTERIOR | {"features": NOISE}, **POSTERIOR),
        partial(sets_coverage, APS(), POSTERIOR, **POSTERIOR),
    ),
    (
        "posterior= needs class probabilities and score='aps'",
        partial(sets_coverage, EpicScore(MostProbable()), **POSTERIOR),
        partial(sets_coverage, APS(), **POSTERIOR),
    ),
    (
        "posterior= needs class probabilities and score='aps'",
        partial(coverage, EpicScore(), **POSTERIOR),
        partial(sets_coverage, EpicScore(), **POSTERIOR),
    ),
    *(
        (
            message,
            partial(sets_coverage, APS(), posterior=wrong),
            partial(sets_coverage, APS(), **POSTERIOR),
        )
        for message, wrong in [
            ("the forecast's 2 classes.*it has 3", fq.Categorical(THIRDS, "class")),
            ("labels only if the forecast has", fq.Categorical(CHANCES.values, 0)),
        ]
    ),
    (
        "must lie along a first axis",
        partial(plain_evaluated, [0.1, 0.12], 0.1),
        partial(plain_evaluated, [0.1, 0.12], [0.1, 0.12]),
    ),
    (
        "must be among those that dim averages",
        partial(jointly_evaluated, "time"),
        partial(jointly_evaluated, ("time", "station")),
    ),
    ("pass raw without weights", partial(coupled, np.arange(1, 9)), partial(coupled, None)),
    ("'refit'; rename it", partial(refitted_along, "refit"), partial(refitted_along, "site")),
    *of_both("names a dimension twice", {"pool": ("station", "station")}, {"pool": "station"}),
    *of_both("dim must name", {"dim": ()}, {}),
    *of_both(
        r"times at 00:00, and this forecast has them at 12:00.*may_differ='hour'",
        {"new": NOON},
        allowed(NOON, "hour"),
        {"x": NOON, "y": Y.assign_coords(time=NOON.time)},
    ),
    *of_both(
        r"8 member.*has 16.*'members'", {"new": TWICE}, allowed(TWICE, "members"), {"x": TWICE}
    ),
    *of_both(r"'t2m'.*'d2m'.*'name'", {"new": X.rename("d2m")}, allowed(X.rename("d2m"), "name")),
    *of_both("maximum.*mean", {"x": MAXIMA, "new": MEANS}, {"x": MEANS}),
    *of_both(
        "select along them, or", {"new": X.expand_dims(level=2)}, {"new": X.expand_dims(level=2)[0]}
    ),
    *of_both("so call this with them", {"given": {"groups": None}}, {}, groups=HALVES),
    *of_both("write time.season", {"groups": "season"}, {"groups": "time.season"}),
    *of_both("960 labels, but each .* 240 cases", {"groups": Y}, {"groups": HALVES}),
    *of_both("leave it out of pool", {"pool": ("time", "station")}, {"pool": "station"}),
    *of_both("check that their times overlap", {"y": Y * np.nan}, {}),
    *either(
        Split,
        "clip the observations",
        {"y": GAUGE - 2},
        {"y": (GAUGE - 2).clip(0)},
        x=RAIN,
        model={"bounds": (0, None)},
    ),
    *either(Split, "pass them to EpicScore, or bin", {"features": NOISE}, {"groups": NOISE > 0}),
    *either(Split, "leave it out of one", {"pool": "station"}, {}, joint="station"),
    *either(Adaptive, "pool the others", {"dim": ("time", "station")}, {"pool": "station"}),
    *either(EpicScore, "lower holdout", {"model": {"holdout": 240}}, {"model": {"holdout": 80}}),
    *either(
        EpicScore, "pass features=", {}, {"features": NOISE}, model={"default_features": False}
    ),
    *either(
        EpicScore, "rename this one", {"given": {"features": NOISE.rename("v")}}, {}, features=NOISE
    ),
    *emos("clip the observations", CENSOR["model"], CENSOR | {"y": GAUGE}, {}, x=RAIN, y=GAUGE - 2),
    *emos(
        "clip them to 0",
        ROOTS["model"],
        ROOTS | WET,
        {"model": {"family": "normal"}},
        x=RAIN - 2,
        y=GAUGE,
    ),
    *emos("give the bounds to censor=", {"truncate": (0, None)}, CENSOR, **WET),
    *emos(
        "name a dimension in pool=",
        {"offsets": True},
        {"model": {"offsets": True}, "pool": "station"},
    ),
    *emos("lower block=, or leave it out", {"refits": 2, "block": 99}, {"model": {"refits": 2}}),
    *emos("try 20", {"refits": 10**6}, {"model": {"refits": 20}}),
    *emos("too few cases.*pool= points", {}, {"pool": "station"}, x=X[14:21]),
    *emos("pool= the points between which", {}, {"pool": "station"}, features={"u": PLACE}),
    *emos("made from the observations", {}, {"features": None}, features={"u": 2 * Y}),
    *either(
        Split,
        "'alpha', which the forecast has; rename it",
        {"x": X.rename(station="alpha"), "y": Y.rename(station="alpha")},
        {},
        model={"alpha": [0.1]},
    ),
    (
        "pass the same kind",
        partial(converted, Split, fq.Samples(X), MEAN),
        partial(converted, Split, MEAN, MEAN),
    ),
    (
        "select those levels",
        partial(converted, Split, DECILES, as_quantiles([0.2, 0.8])),
        partial(converted, Split, DECILES, DECILES),
    ),
    (r"\.variables\[name\]", partial(one_variable, False), partial(one_variable, True)),
    (r"Emos\(refits=20\)", partial(refitted, 0), partial(refitted, 20)),
    (
        r"use \.reindex",
        partial(in_columns, Y.station.values[::-1]),
        partial(in_columns, Y.station.values),
    ),
    (
        "all its cases in one fold; pool= the points",
        partial(hindcast, "station"),
        partial(hindcast, "station", pool="station"),
    ),
    (
        "choose folds that cut through them",
        partial(hindcast, "time.season", groups="time.season"),
        partial(hindcast, "time.day", groups="time.season"),
    ),
    (
        "or select 8 members",
        partial(unlabelled, TWICE.values),
        partial(unlabelled, TWICE.values[..., :8]),
    ),
    ("ask for fewer", partial(hindcast, 241), partial(hindcast, 10)),
    ("in the fold 2020.*number of folds", partial(hindcast, "time.year"), partial(hindcast, 5)),
    (
        "without the fold 1, 3 at most.*smaller",
        partial(hindcast, "time.month", 34),
        partial(hindcast, 17, 34),
    ),
    ("leave alpha out", partial(evaluated, alpha=0.5), evaluated),
    ("a larger window", partial(updated, [0], 5), partial(updated, [0], 50)),
    ("leave it out", partial(updated, [0, 111], 5), partial(updated, [111], 5)),
]


@pytest.mark.parametrize(("message", "refused", "cured"), CURES, ids=[row[0] for row in CURES])
def test_a_cure_gives_intervals_that_cover(message, refused, cured):
    with pytest.raises(ValueError, match=message):
        refused()
    assert 0.85 < cured() < 0.995


def test_a_posterior_that_is_a_plain_array():
    with pytest.raises(TypeError, match="posterior must be a Categorical, not DataArray"):
        sets_coverage(APS(), posterior=CHANCES)
    assert 0.85 < sets_coverage(APS(), posterior=fq.Categorical(CHANCES, "class")) < 0.995


def test_the_commands_cures_for_a_posterior(fastuq):  # noqa: F811
    xr.Dataset({"p": CHANCES, "q": CHANCES, "u": NOISE}).to_netcdf("x.nc")
    ((Y > 285) * 1).rename("warm").to_netcdf("y.nc")
    calibrate, classes = "calibrate x.nc --var p --obs y.nc -o cal.nc", "--class-dim class"
    for wrong, message in [
        ("--posterior q", "--posterior goes with --class-dim"),
        (f"{classes} --no-own-mass", "--no-own-mass goes with --posterior"),
        (f"{classes} --posterior q --method split", "--posterior goes with --method epicscore"),
        (f"{classes} --posterior q --feature u", "drop --feature or --posterior"),
    ]:
        assert message in fastuq.error(f"{calibrate} {wrong}")
    fastuq(f"{calibrate} {classes} --posterior q --method epicscore --no-own-mass")
    fastuq("intervals x.nc --calibration cal.nc -o sets.nc")
    expected = sets_coverage(APS(own_mass=False), **POSTERIOR)
    assert evaluate(xr.load_dataset("sets.nc"), Y > 285).coverage == expected > 0.85
    fastuq(f"{calibrate} {classes} --overwrite")
    error = fastuq.error("intervals x.nc --calibration cal.nc --posterior q -o more.nc")
    assert "fitted without --posterior, so predict without it" in error
    fastuq("intervals x.nc --calibration cal.nc -o more.nc")
    assert evaluate(xr.load_dataset("more.nc"), Y > 285).coverage > 0.85


@pytest.mark.parametrize("kind", [Split, Emos])
def test_a_saved_model_keeps_the_hours_of_its_init_times(kind, tmp_path):
    def run(hour):
        starts = X.time[:100] + pd.Timedelta(hour, "h")
        return (
            X[:100]
            .assign_coords(time=starts, step=pd.Timedelta(24 - hour, "h"))
            .expand_dims("step")
        )

    kind().fit(fq.Samples(run(0)), Y, dim="time", pool="step").save(tmp_path / "model.nc")
    model = (conformal if kind is Split else postprocess).load(tmp_path / "model.nc")
    for summer_time in (-1, 1):
        model.predict(fq.Samples(run(summer_time)))
    with pytest.raises(ValueError, match=r"init times at 00:00.*12:00"):
        model.predict(fq.Samples(run(12).isel(time=0)))


def test_the_commands_cure_for_another_hour(fastuq):  # noqa: F811
    X.to_netcdf("x.nc"), Y.to_netcdf("y.nc"), NOON.to_netcdf("noon.nc")
    fastuq("fit x.nc --obs y.nc -o fit.nc")
    assert "--assume may_differ=hour" in fastuq.error("predict noon.nc --fit fit.nc -o out.nc")
    fastuq("predict noon.nc --fit fit.nc --assume may_differ=hour -o out.nc")
    expected = Emos().fit(fq.Samples(X), Y, dim="time").predict(fq.Samples(X))
    np.testing.assert_allclose(xr.load_dataset("out.nc").t2m_mu, expected.mu, rtol=1e-6)


def test_a_prediction_in_a_table_keeps_the_dates_of_its_fit(fastuq):  # noqa: F811
    X.to_netcdf("x.nc"), Y.to_netcdf("y.nc")
    fastuq("fit x.nc --obs y.nc --select time=2020-01:2020-03 -o fit.nc")
    fastuq("predict x.nc --fit fit.nc -o all.csv")
    calibrate = "calibrate all.csv --obs y.nc --mu t2m_mu --sigma t2m_sigma -o cal.nc"
    assert "has seen 91 of these dates" in fastuq.error(calibrate)
    assert fastuq(f"{calibrate} --select time=2020-04:")["cases"] == 149


@pytest.mark.parametrize("command", ["fit", "calibrate"])
def test_a_group_for_each_station_takes_no_more_memory(command, fastuq):  # noqa: F811
    x, y = histories.temperature(days=30, stations=3000, members=3)
    x.to_netcdf("x.nc"), y.to_netcdf("y.nc")
    fastuq(f"{command} x.nc --obs y.nc -o plain.nc")
    tracemalloc.start()
    fastuq(f"{command} x.nc --obs y.nc --groups station --memory 200MB -o grouped.nc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    load = postprocess.load if command == "fit" else conformal.load
    grouped = load("grouped.nc").predict(fq.Samples(x), groups="station")
    assert share_inside(grouped, y) == share_inside(load("plain.nc").predict(fq.Samples(x)), y)


def test_pooled_stations_in_groups_of_their_own_are_fitted_as_if_alone():
    grouped = Emos("normal").fit(fq.Samples(X), Y, dim="time", pool="station", groups="station")
    alone = Emos("normal").fit(fq.Samples(X), Y, dim="time")
    np.testing.assert_allclose(grouped.coefficients, alone.coefficients, rtol=1e-6)


def test_markers_among_unsigned_integers():
    whole = Y.round().astype("u2")
    whole[5, 2] = 9999
    with pytest.warns(RuntimeWarning, match="1 value.s. are markers such as 9999"):
        assert list(Split().fit(fq.Samples(X), whole, dim="time").counts) == [160, 160, 159, 160]


@pytest.mark.parametrize("kind", [Split, Emos])
def test_a_day_with_a_fifth_of_the_members_late(kind):
    x, y = histories.temperature(members=10)
    model = kind().fit(fq.Samples(x), y, dim="time")
    late = x.where(x.member < 8)
    assert share_inside(model.predict(fq.Samples(x[..., :8])), y) == share_inside(
        model.predict(fq.Samples(late)), y
    )
    with pytest.raises(ValueError, match="10 member"):
        model.predict(fq.Samples(x[..., :7]))


@pytest.mark.parametrize(
    ("fitted", "same", "others"),
    [
        ("t2m", ["2t", "T_2M", "T2"], ["d2m", "2d", "t", "t850", "mx2t"]),
        ("10u", ["u10", "U_10M"], ["100u", "v10"]),
        ("tp_1_2", ["TP_1_2"], ["tp_12"]),
    ],
)
def test_the_spellings_of_a_name(fitted, same, others):
    model = Split().fit(fq.Samples(X.rename(fitted)), Y, dim="time")
    for name in same:
        assert 0.85 < share_inside(model.predict(fq.Samples(X.rename(name))), Y) < 0.995
    for name in others:
        with pytest.raises(ValueError, match="may_differ='name'"):
            model.predict(fq.Samples(X.rename(name)))


def test_a_few_observations_beyond_a_calibrator_s_bounds_are_left_out():
    faulty, masked = GAUGE.copy(), GAUGE.copy()
    faulty[:3, 0], masked[:3, 0] = -7, np.nan
    with pytest.warns(RuntimeWarning, match="3 observation.s. lie well outside"):
        found = Split(bounds=(0, None)).fit(fq.Samples(RAIN), faulty, dim="time")
    expected = Split(bounds=(0, None)).fit(fq.Samples(RAIN), masked, dim="time")
    xr.testing.assert_identical(found.thresholds, expected.thresholds)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(Split, "bounds", (280, None)), (EpicScore, "seed", 3), (EpicScore, "holdout", 0.5)],
)
def test_an_option_that_the_fit_depends_on_is_fixed(kind, name, value):
    new = fq.Samples(X)
    model = kind().fit(new, Y, dim="time")
    before = model.predict(new)
    with pytest.raises(AttributeError, match=f"{name} is fixed; make a new {kind.__name__}"):
        setattr(model, name, value)
    xr.testing.assert_identical(model.predict(new), before)


def test_a_changed_step_keeps_the_fit_of_each_variable():
    model = Adaptive().fit(fq.Samples(X.to_dataset()), Y, dim="time")
    with pytest.raises(ValueError, match="step must be a positive number"):
        model.step = -1
    model.step = 0.3
    expected = Adaptive(step=0.3).fit(fq.Samples(X.to_dataset()), Y, dim="time")
    assert repr(model.variables["t2m"]) == repr(expected.variables["t2m"])


@pytest.mark.parametrize("kind", [Split, Emos])
def test_one_station_s_name_serves_as_its_group(kind):
    model = kind().fit(fq.Samples(X), Y, dim="time", groups="station")
    alone = kind().fit(fq.Samples(X), Y, dim="time").predict(fq.Samples(X[:, 1]))
    found = model.predict(fq.Samples(X[:, 1]), groups=Y.station.values[1].item())
    assert share_inside(found, Y[:, 1]) == share_inside(alone, Y[:, 1])


def test_labels_of_pandas_types_are_saved(tmp_path):
    def saved(**coords):
        x = X.assign_coords(coords)
        Split().fit(fq.Samples(x), Y.assign_coords(coords), dim="time").save(tmp_path / "cal.nc")
        return conformal.load(tmp_path / "cal.nc").predict(fq.Samples(x)).lower.values

    heights, bands = ("station", pd.array([1, 2, None, 4], "Int64")), pd.interval_range(0, 4)
    expected = saved()
    np.testing.assert_array_equal(
        saved(station=pd.CategoricalIndex(Y.station.values), height=heights), expected
    )
    with pytest.raises(TypeError, match="make them text"):
        saved(station=bands)
    np.testing.assert_array_equal(saved(station=bands.astype(str)), expected)


def test_features_along_a_dimension_are_those_of_a_dataset():
    table = xr.Dataset({"u": NOISE, "v": NOISE**2})
    found, expected = (
        Emos().fit(fq.Samples(X), Y, dim="time", features=each).coefficients
        for each in (table.to_dataarray("feature"), table)
    )
    xr.testing.assert_identical(found, expected)
