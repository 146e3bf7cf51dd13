import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.labels.support import close, field

MEMBERS = np.array([0, 1, 5])


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 5],
        (0.0, 1.0, 5.0),
        MEMBERS.astype("u1"),
        MEMBERS.astype(">f8"),
        MEMBERS.astype(">i2"),
        MEMBERS.astype(np.float16),
        MEMBERS.astype(np.longdouble),
        MEMBERS.astype(object),
        MEMBERS.astype(str),
        [0, None, 1, 5],
        pd.Series([0, 1, 5]),
        pd.Series([0, 1, None, 5], dtype="Int64"),
        np.ma.masked_equal([0, 1, 99, 5], 99),
        np.ma.masked_greater([0, 1, 9.97e36, 5], 1e30),
        xr.DataArray(MEMBERS.astype(">f8"), dims="member"),
    ],
)
def test_any_real_input_is_scored_in_float64(values):
    result = fq.score(fq.Samples(values), 3)
    assert result.dtype == np.float64
    close(result, 2 / 3)


def test_booleans_are_zeros_and_ones():
    close(fq.score(fq.Samples(np.array([False, False, False, True]), fair=False), False), 0.0625)


def test_masks_survive_in_lists_and_in_dask_and_leave_the_input_alone():
    import dask.array as da

    masked = np.ma.masked_equal([0.0, 1.0, 99.0, 5.0], 99)
    close(fq.score(fq.Samples([masked, masked]), 3), [2 / 3] * 2)
    close(fq.score(fq.Samples(da.from_array(masked, chunks=2)), 3).compute(), 2 / 3)
    assert masked.data[2] == 99


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u1", "?"])
def test_native_arrays_are_not_copied(dtype):
    values = np.ones((4, 6), dtype)[::-1, ::2]
    assert np.shares_memory(fq.Samples(values).values, values)
    labelled = xr.DataArray(values, dims=("x", "member"))
    assert np.shares_memory(fq.Normal(labelled, labelled).sigma.values, values)


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: fq.Samples(["a", "b"]), TypeError, "values must hold real numbers"),
        (lambda: fq.Normal(0, [1j]), TypeError, "sigma must hold real numbers"),
        (lambda: fq.Normal(None, 1), TypeError, "mu must be an array"),
        (lambda: fq.Samples(np.zeros(2, "M8[D]")), TypeError, "real numbers"),
        (lambda: fq.Samples([[1, 2], [3]]), ValueError, "pad short rows"),
        (lambda: fq.Samples(1.0), ValueError, "single number"),
        (lambda: fq.Samples([1, 2], dim=1), ValueError, "out of range"),
        (lambda: fq.Samples([1, 2], dim="member"), TypeError, "axis number"),
        (lambda: fq.Samples([1, 2], fair=2), ValueError, "fair"),
        (lambda: fq.Samples([1, 2], fair="yes"), TypeError, "fair"),
        (lambda: fq.Samples([1, 2], weights=[1, 2, 3]), ValueError, "weights.*2 entries"),
        (lambda: fq.Normal([1, 2], [1, 2, 3]), ValueError, r"mu \(2,\), sigma \(3,\)"),
        (lambda: fq.Samples(field(x=2, run=3)), ValueError, r"\(x: 2, run: 3\).*dim="),
        (lambda: fq.Samples(field(ens=2, number=3)), ValueError, "could each be"),
        (lambda: fq.Samples(field(x=2), dim="y"), ValueError, "not one of the dimensions"),
        (lambda: fq.Samples(field(ens=2), weights=field(x=2)), ValueError, "vary along 'ens'"),
        (lambda: fq.Normal(field(x=[1, 2]), field(x=[1, 3])), ValueError, "sigma has nothing"),
        (lambda: fq.Normal(field(x=2, y=3), np.ones(3)), ValueError, "sigma.*no labels"),
        (lambda: fq.Band(0, 1, center=fq.Band(0, 1)), ValueError, "name its dim"),
        (lambda: fq.Band([0], [1], 0, center=3), TypeError, "center must be a Band"),
    ],
)
def test_bad_forecasts_are_refused(build, error, text):
    with pytest.raises(error, match=text):
        build()


@pytest.mark.parametrize("name", ["number", "Realization", "MEMBER", "ensemble_member", "ens"])
def test_the_member_dimension_is_found_by_name(name):
    assert fq.Samples(field(x=2, **{name: 3})).dim == name


def test_the_member_dimension_is_found_by_standard_name():
    values = field(M=[1, 2], x=2)
    values.M.attrs["standard_name"] = "realization"
    assert fq.Samples(values).dim == "M"


def test_parameters_and_weights_are_matched_by_label():
    mu = field(term=["a", "b"], lat=[1.0, 2.0, 3.0])
    sigma = abs(mu).rename(lat="latitude")[::-1, ::-1]
    mixture = fq.NormalMixture(mu, sigma, "term", weights={"b": 3, "a": 1})
    xr.testing.assert_equal(mixture.sigma, abs(mu))
    assert mixture.weights.values.tolist() == [1, 3]


def test_reprs_are_short_and_forecasts_pickle():
    samples = pickle.loads(pickle.dumps(fq.Samples(field(x=2, ens=3), fair=False)))
    assert repr(samples) == "Samples((x: 2, ens: 3) float64, dim='ens', fair=False)"
    assert repr(fq.Normal(np.zeros((2, 1)), np.ones(3))) == "Normal((2, 3) float64)"


def test_lazy_names():
    assert callable(fq.diagnostics.rank_histogram)
    assert set(fq.__all__) <= set(dir(fq))
    with pytest.raises(AttributeError, match="nonsense"):
        _ = fq.nonsense
