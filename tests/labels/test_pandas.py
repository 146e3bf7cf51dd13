"""pandas inputs are paired by position, so labels that say otherwise must not pass."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq import conformal, diagnostics, postprocess
from tests.labels.support import close, crps, days, field, leads

TABLE = field(time=days(30), site=["a", "b"]).to_pandas()
A, SWAPPED = TABLE.a, TABLE[["b", "a"]]
NUMBERED = A.reset_index(drop=True)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("obs", lambda: fq.score(fq.Normal(TABLE, 1), SWAPPED)),
        ("obs", lambda: fq.score(fq.Normal(A[:20], 1), A[5:25])),
        ("obs", lambda: fq.score(fq.Normal(NUMBERED[10:], 1), NUMBERED[10:][::-1])),
        ("sigma", lambda: fq.Normal(TABLE, abs(SWAPPED))),
        ("truth", lambda: fq.divergence(fq.Normal(A, 1), fq.Normal(A[::-1], 1))),
        ("weights", lambda: fq.Samples(TABLE, weights=pd.Series({"b": 1, "a": 3}))),
        ("weights", lambda: fq.decompose(fq.Normal(TABLE, 1), 1, weights=SWAPPED.iloc[0] ** 2)),
        ("obs", lambda: conformal.Split().fit(A, A[::-1], dim=0)),
        ("obs", lambda: conformal.Split().fit(fq.Samples(TABLE), A[::-1], dim=0)),
        ("groups", lambda: conformal.Split().fit(A, A, dim=0, groups=A[::-1] > 0)),
        ("feature 'a'", lambda: conformal.EpicScore().fit(A, A, dim=0, features=TABLE[::-1])),
        ("obs", lambda: conformal.evaluate((A - 1, A + 1), A[::-1], alpha=0.1)),
        ("uncertainty", lambda: diagnostics.retention_curve(A, A[::-1])),
    ],
)
def test_labels_in_other_places_are_refused(name, call):
    with pytest.raises(ValueError, match=f"{name} shares labels.*another order"):
        call()


@pytest.mark.parametrize(
    "index",
    [
        days(30, "1990-01-01"),
        pd.RangeIndex(30),
        pd.Index(list("abc") * 10),
        pd.MultiIndex.from_product([range(15), ["x", "y"]]),
    ],
)
def test_unrelated_labels_are_paired_by_position(index):
    close(fq.score(fq.Normal(A, 0), TABLE.b.set_axis(index)), np.abs(A - TABLE.b).to_numpy())


def test_a_time_series_meets_every_lead():
    forecast, obs = field(time=days(4), step=leads(1, 2), member=3), A.rename_axis(None)
    wanted = np.stack([A.to_numpy()[1:5], A.to_numpy()[2:6]], axis=1)
    close(fq.score(fq.Samples(forecast), obs), crps(forecast.values, wanted))


def test_a_column_of_forecasts_is_not_crossed_with_a_row_of_observations():
    with pytest.raises(ValueError, match=r"\(30, 1\).*last axis"):
        fq.score(fq.Normal(TABLE[["a"]], 1), A)


SERIES = A.rename("t").to_xarray()


@pytest.mark.parametrize(
    "call",
    [
        lambda other: fq.score(fq.Samples(TABLE), other.to_xarray()),
        lambda other: fq.divergence(fq.Normal(SERIES, 1), fq.Normal(other, 1)),
        lambda other: fq.verify(fq.Samples(TABLE), other.to_xarray(), "crps").crps,
        lambda other: fq.verify(fq.Samples(TABLE), A, "crps", weights=abs(other)).crps,
        lambda other: fq.verify(fq.Samples(TABLE), A, "brier", thresholds=other / 2).brier,
        lambda other: conformal.Split().fit(A / 2, other.to_xarray(), dim=0).thresholds,
        lambda other: diagnostics.retention_curve(A, other.to_xarray()).area,
        lambda other: diagnostics.outlier_influence([fq.Normal(A, 1)] * 2, fq.Normal(other, 2)),
        lambda other: diagnostics.outlier_influence(
            [fq.Normal(SERIES, 1)] * 2, fq.Normal(other, 2)
        ),
        lambda other: fq.entropy(fq.Normal(A, 1), fq.GaussianKernel(abs(other))),
        lambda other: fq.decompose([fq.Normal(A, 1)] * 2, weights=[abs(other), 1]),
        lambda other: fq.Band(TABLE, TABLE, 1, center=fq.Band(other, other)).lower,
        lambda other: postprocess.couple(fq.Normal(other, 1), fq.Samples(TABLE)).values,
        lambda other: (
            postprocess.couple(
                fq.Normal(other, 1), fq.Samples(xr.DataArray(TABLE.rename_axis(columns="member")))
            ).values
        ),
    ],
)
def test_whatever_meets_pandas_by_position_must_agree_in_its_labels(call):
    assert np.isfinite(call(A)).all()
    with pytest.raises(ValueError, match=r"shares labels.*another order"):
        call(A[::-1])


@pytest.mark.parametrize(("name", "later"), [(None, 2), ("time", 2), ("date", 2), ("init_time", 0)])
def test_observed_dates_are_valid_times_unless_named_as_init_times(name, later):
    forecast = field(init_time=days(4), site=["a", "b"], member=3).assign_coords(step=leads(2)[0])
    obs = TABLE.rename_axis(name)
    if not later:
        obs = obs[:4]
    close(fq.score(fq.Samples(forecast), obs), crps(forecast.values, obs.values[later : later + 4]))


def test_an_index_keeps_a_name_that_places_it():
    forecast = field(init_time=days(4), site=["a", "b"], member=3).assign_coords(step=leads(2)[0])
    found = fq.probability(fq.Samples(forecast), above=TABLE.rename_axis("valid_time"))
    close(found, (forecast.values > TABLE.values[2:6, :, None]).mean(-1))
    found = fq.probability(fq.Samples(forecast), above=SWAPPED.iloc[0])
    close(found, (forecast.values > TABLE.values[0, :, None]).mean(-1))


def test_a_series_of_classes_is_matched_by_its_dates():
    wet = 1 / (1 + np.exp(-SERIES))
    forecast = fq.Categorical(
        xr.concat([1 - wet, wet], pd.Index(["dry", "wet"], name="sky")), "sky"
    )
    seen = (A + TABLE.b > 0).map({False: "dry", True: "wet"})
    found, expected = (
        conformal.Split().fit(forecast, obs, dim="time").thresholds
        for obs in (seen[::-1], seen.to_xarray())
    )
    close(found, expected.values)


GRID = xr.DataArray(TABLE)
MODELS = [fq.Normal(GRID, 1), fq.Normal(0 * GRID, 2)]


@pytest.mark.parametrize(
    "call",
    [
        lambda given: fq.entropy(MODELS[0], fq.GaussianKernel(given)),
        lambda given: fq.decompose(MODELS, weights=[given, 1]).total,
        lambda given: (
            conformal.evaluate(
                (GRID, GRID + 1), 0.5, alpha=0.1, outliers=given > 1
            ).outlier_coverage
        ),
    ],
)
def test_a_table_beside_labelled_arrays_is_matched_by_label(call):
    close(call(abs(SWAPPED[::-1])), call(abs(GRID)).values)


def test_numbered_classes_out_of_their_places_are_refused_and_both_cures_work():
    wet = 1 / (1 + np.exp(-A))
    chances, seen = pd.DataFrame({1: wet, 0: 1 - wet}), (A + TABLE.b > 0).astype(int)
    with pytest.raises(ValueError, match=r"classes are labelled \[1, 0\]"):
        fq.Categorical(chances, 1)
    # The score is the mass of the more probable classes. Of 30, the threshold is the 28th.
    other = np.where(seen, 1 - wet, wet)
    expected = np.sort(np.where(other > 0.5, other, 0))[27]
    assert expected > 0
    for forecast, obs, dim in (
        (fq.Categorical(xr.DataArray(chances), "dim_1"), seen.to_xarray(), "time"),
        (fq.Categorical(chances.to_numpy(), 1), 1 - seen.to_numpy(), 0),
        (fq.Categorical(chances[[0, 1]], 1), seen, 0),
    ):
        close(
            np.squeeze(conformal.Split().fit(forecast, obs, dim=dim).thresholds),
            expected,
        )
