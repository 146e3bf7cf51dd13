import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import LabelSets, Split, Unions, evaluate
from tests.conformal.cases import archive

NAN = np.nan
LOWER, UPPER = np.array([0.0, 0, 0, 0, NAN, 0]), np.array([1.0, 2, 3, 6, NAN, 1])
OBS = np.array([-1.0, 2, 5, 3, 0, NAN])


def test_worked_values():
    odd = np.array([0, 0, 1, 1, 1, 1], bool)
    found = evaluate((LOWER, UPPER), OBS, alpha=0.2, outliers=odd)
    assert (found.coverage, found.below, found.above, found.count) == (0.5, 0.25, 0.25, 4)
    assert (found.width, found.interval_score) == (3, 3 + 10 * 3 / 4)
    assert found.correlation == pytest.approx(np.corrcoef([0, 1, 0, 1], [1, 2, 3, 6])[0, 1])
    assert (found.outlier_coverage, found.width_ratio) == (0.5, 3)
    assert (
        evaluate((LOWER, UPPER), OBS, alpha=0.2, outliers=odd, inliers=OBS < 0).width_ratio == 4.5
    )
    each = evaluate((LOWER, UPPER), OBS, alpha=0.2, dim=())
    assert_array_equal(each.interval_score, [11, 2, 23, 6, NAN, NAN])


def test_weights_count_like_repeats():
    repeats = [3, 1, 0, 2, 1, 1]
    lower, upper, obs = np.repeat([LOWER, UPPER, OBS], repeats, axis=1)
    weighted = evaluate((LOWER, UPPER), OBS, alpha=0.1, weights=repeats)
    assert_allclose(weighted[:6], evaluate((lower, upper), obs, alpha=0.1)[:6])


def test_infinite_intervals_are_counted_and_kept():
    found = evaluate(([-np.inf, 0], [np.inf, 1]), [5, 5], alpha=0.1)
    assert (found.coverage, found.infinite, found.interval_score) == (0.5, 1, np.inf)
    assert np.isnan(found.correlation)


def test_nothing_left_and_constant_width_are_nan():
    assert np.isnan(evaluate((LOWER, UPPER), NAN, alpha=0.1).coverage)
    centre = np.linspace(270, 290, 50, dtype="f4")
    assert np.isnan(evaluate((centre - 1.1, centre + 1.1), 280, alpha=0.1).correlation)


def test_unions():
    unions = Unions(np.array([[0.0, 5], [0, NAN]]), np.array([[1.0, 7], [2, NAN]]))
    found = evaluate(unions, [4, 1], alpha=0.5, dim=())
    assert_array_equal(
        [found.coverage, found.width, found.interval_score], [[0, 1], [3, 2], [7, 2]]
    )


def test_size_stratified_coverage():
    included = np.array([[1, 0, 0]] * 4 + [[1, 1, 0]] * 3 + [[0, 0, 0]], bool)
    found = evaluate(LabelSets(included, included.any(1)), [0, 0, 0, 1, 0, 2, 2, 0], alpha=0.1)
    assert_allclose([found.coverage, found.width], [4 / 7, 10 / 7])
    assert found.size_stratified_coverage == pytest.approx(1 / 3)


def test_fields_and_area_means():
    obs = xr.DataArray(
        [[0.5, 0.5], [0.5, 9]], {"lat": [0, 60]}, ("time", "lat"), attrs={"units": "K"}
    )
    intervals = xr.Dataset({"lower": obs.copy(data=np.zeros((2, 2))), "upper": obs * 0 + 1})
    field = evaluate(intervals, obs[:, ::-1], alpha=0.1, dim="time")
    assert field.coverage.values.tolist() == [1, 0.5]
    assert field.width.attrs["units_metadata"] == "temperature: difference"
    assert (field.width.units, field.coverage.units) == ("K", "1")
    assert evaluate(intervals, obs, alpha=0.1, weights="area").coverage == pytest.approx(2.5 / 3)
    intervals.lower.attrs["alpha"] = 0.1
    with pytest.raises(ValueError, match=r"made for alpha=0\.1"):
        evaluate(intervals, obs, alpha=0.9)


@pytest.mark.parametrize(
    ("intervals", "options", "error", "message"),
    [
        ((UPPER, LOWER), {}, ValueError, "swapped"),
        (LOWER, {}, TypeError, "lower and upper"),
        ((LOWER, UPPER), {"weights": -UPPER}, ValueError, "not negative"),
        ((LOWER, UPPER), {"weights": "cosine"}, ValueError, "'area', None"),
        ((LOWER, UPPER), {"outliers": [1, 2]}, TypeError, "boolean"),
        ((LOWER, UPPER), {"inliers": OBS > 0}, ValueError, "outliers="),
    ],
)
def test_bad_input(intervals, options, error, message):
    with pytest.raises(error, match=message):
        evaluate(intervals, OBS, alpha=0.1, **options)


@pytest.mark.parametrize("dim", [None, "time", "lat", ("time", "lon")])
@pytest.mark.parametrize("lazy", [False, True])
def test_large_fields_match_xarrays_weighted_means(dim, lazy):
    rng = np.random.default_rng(0)
    centre, half, obs = (
        xr.DataArray(values, dims=("time", "lat", "lon"))
        for values in rng.normal(size=(3, 12, 100, 130))
    )
    half, obs, weights = abs(half), obs.where(obs < 2), abs(centre[0, :, 0])
    ends = [end.chunk(time=5) if lazy else end for end in (centre - half, centre + half)]
    found = evaluate(tuple(ends), obs, alpha=0.2, dim=dim, weights=weights)
    assert (found.coverage.chunks is not None) == lazy
    outside, width = np.maximum(abs(obs - centre) - half, 0), 2 * half + 0 * obs
    covered = (outside == 0) + 0 * obs
    for name, values in {
        "coverage": covered,
        "width": width,
        "interval_score": width + 10 * outside,
    }.items():
        assert_allclose(found[name], values.weighted(weights).mean(dim))
    assert_allclose(found.correlation, abs(xr.corr(covered, width, dim, weights)), atol=1e-9)
    assert_array_equal(found["count"], obs.count(dim))


def test_long_names_say_of_which_quantity():
    members, obs = archive(30)
    forecast = fq.Samples(members.assign_attrs(long_name="2 m temperature"))
    found = evaluate(Split().fit(forecast, obs, dim="time").predict(forecast), obs)
    assert found.coverage.long_name == "share covered by the interval of 2 m temperature"
