"""Members are screened by the reading that a fit or a prediction makes of them anyway."""

import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastuq as fq
from fastuq._base.parameters import MemberWatch
from fastuq._engine.member_statistics import member_statistics
from fastuq.conformal import EpicScore, Split
from fastuq.postprocess import Emos

RNG = np.random.default_rng(0)
MEMBERS = xr.DataArray(RNG.gamma(4, size=(250, 10, 3)), dims=("time", "member", "station"))
OBS = xr.DataArray(RNG.gamma(4, size=(250, 3)), dims=("time", "station"))
MODELS = {
    "moments": Split,
    "quantiles": lambda: Split("cqr"),
    "density": lambda: Split("density"),
    "features": EpicScore,
    "roots": lambda: Emos("logistic", censor=(0, None), transform="sqrt"),
}


def predicted(make, members, weights):
    forecast = fq.Samples(members, weights=weights)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = make().fit(forecast, OBS.where(OBS.time != 9, np.inf), dim="time")
        found = model.predict(forecast)
    ends = fq.quantile(found, [0.1, 0.9]) if isinstance(model, Emos) else found.to_dataarray()
    return ends.values, sorted(str(each.message) for each in caught)


@pytest.mark.parametrize("may_differ", ["hour", "members"])
@pytest.mark.parametrize("weights", [None, np.arange(10)], ids=["equal", "weighted"])
@pytest.mark.parametrize("name", MODELS)
def test_a_marker_is_a_gap_and_everything_is_counted_once(name, weights, may_differ):
    members = MEMBERS.assign_attrs(may_differ=may_differ).copy()
    members[5, 3, 1] = np.nan
    expected, others = predicted(MODELS[name], members, weights)
    members[5, 3, 1] = -9999
    found, warned = predicted(MODELS[name], members, weights)
    assert_array_equal(found, expected)
    marked = "1 value(s) are markers such as -9999, and are taken as missing"
    assert warned == sorted([*others, marked, marked])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize(("wanted", "roots"), [("mean", True), ("quantiles", False)])
def test_a_watch_is_told_the_range_and_the_count(isa, dtype, size, wanted, roots):
    members = (100 * MEMBERS.values[:37, :size, 0] - 1000).astype(dtype)
    if dtype != "int16":
        members[3, 0] = np.nan
    told = []
    watch = MemberWatch(lambda *ends: told.append(ends))
    for _ in range(2):
        member_statistics(members, [wanted], levels=[0.5], roots=roots, watch=watch)
    assert told == [(np.nanmin(members), np.nanmax(members))]
    assert_array_equal(watch.count, (~np.isnan(members)).sum(axis=1))
