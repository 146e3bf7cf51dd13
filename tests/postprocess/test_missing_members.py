"""Members that are NaN count against a model's limit on the number of members, at each point."""

import json
import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq import conformal, postprocess
from fastuq.conformal import Adaptive, EpicScore, Split
from fastuq.postprocess import Emos
from tests.commands.conftest import fastuq  # noqa: F401
from tests.postprocess import histories

X, Y = histories.temperature(days=600, members=10)
PAST, NEW = X[:300], X[300:]
UNUSUAL = "have over a fifth fewer or more members"
each_kind = pytest.mark.parametrize("kind", [Split, Adaptive, EpicScore, Emos])


def leaving(members, *counts):
    """The members, of which each station keeps only its count."""
    return members.where(members.member < xr.DataArray(list(counts), dims="station"))


def fitted(kind, past=PAST, obs=Y, **options):
    return kind().fit(fq.Samples(past), obs, dim="time", **options)


def ends(model, members, **options):
    """The 90 % intervals, as (end, time, station)."""
    found = model.predict(fq.Samples(members), **options)
    if isinstance(model, Emos):
        return fq.quantile(found, [0.05, 0.95]).values
    return np.array([found.lower, found.upper])


def coverage(intervals):
    return ((intervals[0] <= Y[300:].values) & (Y[300:].values <= intervals[1])).mean(axis=0)


def assert_stations_without_intervals(model, members, stations):
    with pytest.warns(RuntimeWarning, match=UNUSUAL):
        found = ends(model, members)
    assert_array_equal(np.isnan(found), np.broadcast_to(np.isin(range(4), stations), found.shape))


@each_kind
@pytest.mark.parametrize("lazy", [False, True])
def test_a_point_is_judged_as_a_whole_ensemble_of_its_size_is(kind, lazy):
    model, new = fitted(kind), leaving(NEW, 10, 8, 7, 2)
    with pytest.warns(RuntimeWarning, match=f"600 forecast.s. {UNUSUAL}"):
        found = ends(model, new.chunk(member=3) if lazy else new)
    assert_allclose(found[..., 0], ends(model, NEW)[..., 0])
    assert_allclose(found[..., 1], ends(model, NEW[..., :8])[..., 1])
    assert np.isnan(found[..., 2:]).all()
    with pytest.raises(ValueError, match="10 member"):
        ends(model, NEW[..., :7])


@each_kind
def test_the_cures_of_the_warning(kind):
    past, new = (leaving(each, 10, 10, 10, 3) for each in (PAST, NEW))
    with pytest.warns(RuntimeWarning, match="on forecasts like this one.*may_differ='members'"):
        ends(model := fitted(kind), new)
    allowed = new.assign_attrs(may_differ="members")
    assert_allclose(ends(model, allowed)[..., 3], ends(model, allowed[..., :3])[..., 3])
    assert (coverage(ends(fitted(kind, past), new)) > 0.82).all()


@each_kind
@pytest.mark.parametrize("chunks", [None, {"time": 70}, {"station": 1}])
def test_each_point_keeps_the_size_of_its_own_past_ensembles(kind, chunks, tmp_path):
    past = leaving(PAST, 10, 10, 5, 5)
    model = fitted(kind, past.chunk(chunks) if chunks else past)
    model.save(tmp_path / "model.nc")
    loaded = (postprocess if kind is Emos else conformal).load(tmp_path / "model.nc")
    for each in (model, loaded, pickle.loads(pickle.dumps(model))):
        assert_stations_without_intervals(each, leaving(NEW, 10, 5, 10, 4), [1, 2])
    assert_stations_without_intervals(model, NEW, [2, 3])
    assert_stations_without_intervals(model, NEW[..., :5], [0, 1])
    with pytest.raises(ValueError, match="10 member"):
        ends(model, NEW[..., :3])


@pytest.mark.parametrize("kind", [Split, Emos])
@pytest.mark.parametrize("lazy", [False, True])
def test_padding_does_not_make_an_ensemble_too_large(kind, lazy):
    model, new = fitted(kind, PAST[..., :5]), NEW.chunk(time=200, member=5) if lazy else NEW
    assert_allclose(ends(model, leaving(new, 5, 5, 5, 5)), ends(model, NEW[..., :5]))
    assert_stations_without_intervals(model, leaving(new, 5, 6, 7, 10), [2, 3])
    with pytest.raises(ValueError, match=r"5 member.s., and this forecast has 7"):
        ends(model, leaving(new, 0, 7, 8, 10))


@pytest.mark.parametrize("kind", [Adaptive, Emos])
def test_a_file_that_does_not_record_its_gaps_predicts_what_it_did(kind, tmp_path):
    model, new = fitted(kind, leaving(PAST, 10, 10, 5, 3)), leaving(NEW, 10, 10, 5, 3)
    model.save(path := tmp_path / "model.nc")
    with netCDF4.Dataset(path, "a") as file:
        layout = json.loads(file.layout)
        del layout["counts_members"]
        file.layout = json.dumps(layout)
        file.renameVariable(f"{model._FORMAT.prefix}members", "unused")
    load = (postprocess if kind is Emos else conformal).load
    load(path).save(path)  # As an update does.
    assert_array_equal(ends(load(path), new), expected := ends(model, new))
    assert np.isfinite(expected).all()


@each_kind
def test_a_size_is_usual_if_over_a_tenth_of_the_observed_cases_had_it(kind):
    days = xr.DataArray([15, 100, 100, 0], dims="station")
    is_short = xr.DataArray(np.arange(300), dims="time") < days
    unobserved = Y.copy()
    unobserved[:100, 2] = np.nan
    model = fitted(kind, PAST.where(~is_short | (PAST.member < 4)), unobserved)
    assert np.isfinite(ends(model, NEW)).all()
    assert_stations_without_intervals(model, leaving(NEW, 4, 4, 4, 4), [0, 2, 3])


@pytest.mark.parametrize("kind", [Split, Emos])
def test_each_group_keeps_its_own_size(kind):
    is_monday = X.time.dt.dayofweek == 0
    members = X.where(~is_monday | (X.member < 4))
    model = fitted(kind, members[:300], groups=is_monday)
    assert np.isfinite(ends(model, members[300:], groups=is_monday)).all()
    with pytest.warns(RuntimeWarning, match=UNUSUAL):
        found = ends(model, leaving(NEW, 4, 4, 4, 4), groups=is_monday)
    assert_array_equal(np.isfinite(found).all(axis=(0, 2)), is_monday[300:])


def test_a_group_that_was_not_seen_is_not_held_to_the_size_of_another():
    model = fitted(Split, leaving(PAST[:30], 4, 4, 4, 4), groups="time.month")
    with pytest.warns(RuntimeWarning, match="a group that the calibration has not seen"):
        assert np.isinf(ends(model, NEW[0], groups="time.month")).all()


@each_kind
def test_a_point_without_members_gives_no_warning(kind):
    found = ends(fitted(kind, leaving(PAST, 10, 10, 10, 0)), leaving(NEW, 10, 10, 0, 10))
    assert list(np.isnan(found).any(axis=(0, 1))) == [False, False, True, True]


@pytest.mark.parametrize("kind", [Split, Emos])
def test_members_without_weight_count_as_missing(kind):
    def weighted(members, *counts):
        return fq.Samples(
            members, weights=leaving(xr.ones_like(X[0].drop_vars("time")), *counts).fillna(0)
        )

    model = kind().fit(weighted(PAST, 10, 10, 4, 4), Y, dim="time")
    with pytest.warns(RuntimeWarning, match=UNUSUAL):
        found = model.predict(weighted(NEW, 8, 2, 4, 10))
    assert list((found.mu if kind is Emos else found.lower).count("time")) == [300, 0, 300, 0]


def test_markers_among_the_members_count_as_missing():
    with pytest.warns(RuntimeWarning, match="markers"):
        assert_stations_without_intervals(
            fitted(Split), leaving(NEW, 10, 9, 2, 10).fillna(-9999), [2]
        )


def test_an_update_passes_over_the_points_without_an_interval():
    model = fitted(Adaptive)
    before = model.thresholds
    with pytest.warns(RuntimeWarning, match=UNUSUAL):
        issued = model.predict(fq.Samples(leaving(NEW[:20], 10, 10, 10, 2)))
    moved = (model.update(issued, Y).thresholds != before).any("tail")
    assert list(moved) == [True, True, True, False]


class FromTheFirstMember:
    def score(self, forecast, obs):
        return abs(obs - forecast.values[..., 0])

    def region(self, forecast, cutoff):
        return forecast.values[..., 0] - cutoff, forecast.values[..., 0] + cutoff


@pytest.mark.parametrize(
    ("score", "typed"),
    [
        ("density", lambda x: fq.NormalMixture(x.fillna(285), 1 + 0 * x, "member")),
        ("uacqr_s", lambda x: fq.Band(x - 1, x + 1, "member")),
        (FromTheFirstMember(), lambda x: fq.Samples(x.values)),
    ],
)
def test_mixtures_bands_and_a_score_object(score, typed):
    labelled = isinstance(score, str)
    obs, dim = (Y, "time") if labelled else (Y[:300].values, 0)
    model = Split(score).fit(typed(PAST), obs, dim=dim)
    with pytest.warns(RuntimeWarning, match=f"1 forecast.s. {UNUSUAL}"):
        found = model.predict(typed(leaving(NEW[0], 10, 9, 2, 10)))
    unknown = np.isnan(np.asarray(found.upper)).reshape(4, -1).all(axis=1)
    assert list(unknown) == [False, False, True, False]


def test_the_refits_follow_the_rule():
    model = Emos(refits=2).fit(fq.Samples(PAST), Y, dim="time")
    with pytest.warns(RuntimeWarning, match=UNUSUAL):
        found = model.predict_refits(fq.Samples(leaving(NEW[0], 10, 9, 2, 10)))
    assert_array_equal(found.mu.isnull(), [[False, False, True, False]] * 2)


@pytest.mark.parametrize(
    ("fit", "predict", "field"),
    [("fit", "predict --fit", "t2m_mu"), ("calibrate", "intervals --calibration", "lower")],
)
def test_the_commands(fastuq, fit, predict, field):  # noqa: F811
    leaving(PAST, 10, 10, 10, 5).to_netcdf("past.nc")
    leaving(NEW, 10, 8, 5, 5).to_netcdf("new.nc")
    Y.to_netcdf("y.nc")
    fastuq(f"{fit} past.nc --obs y.nc -o model.nc")
    (warning,) = fastuq(f"{predict} model.nc new.nc -o out.nc")["warnings"]
    assert f"300 forecast(s) {UNUSUAL}" in warning
    assert list(xr.load_dataset("out.nc")[field].count("time")) == [300, 300, 0, 300]
    fastuq(f"{predict} model.nc new.nc --assume may_differ=members -o all.nc")
    assert xr.load_dataset("all.nc")[field].notnull().all()
    leaving(NEW, 2, 2, 2, 2).to_netcdf("few.nc")
    assert fastuq.error(f"{predict} model.nc few.nc -o no.nc").rstrip().endswith("as missing")
    leaving(NEW, 10, 8, 5, 5).pad(member=(0, 10)).to_netcdf("padded.nc")
    fastuq(f"{predict} model.nc padded.nc -o same.nc")
    assert_allclose(xr.load_dataset("same.nc")[field], xr.load_dataset("out.nc")[field])
