"""Persistence and climatology go by the windows, wherever each side stamps them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq

EDGES = pd.date_range("2001-01", "2005-01", freq="MS")
STAMPS = {
    "first": EDGES[:-1],
    "middle": EDGES[:-1] + (EDGES[1:] - EDGES[:-1]) / 2,
    "end": EDGES[1:],
}
OBSERVED = np.random.default_rng(0).normal(size=48)
INITS = np.array([11, 23, 35])
MONTHS = INITS[:, None] + np.arange(2)


def monthly(values, dims, stamp, months):
    dates = STAMPS[stamp].values[months]
    window = "mean over 1 month" if stamp == "end" else "mean calendar month"
    return xr.DataArray(values, {"valid_time": (dims, dates)}, dims, "t2m"), {"window": window}


def forecast_of(stamp):
    field, window = monthly(OBSERVED[MONTHS] + 1, ("init_time", "month_ahead"), stamp, MONTHS)
    return fq.assumed(field.assign_coords(init_time=EDGES[INITS], month_ahead=[1, 2]), window)


def observations(stamp, is_stated=True):
    field, window = monthly(OBSERVED, ("valid_time",), stamp, slice(None))
    return fq.assumed(field, window) if is_stated else field


@pytest.mark.parametrize("stamp", STAMPS)
@pytest.mark.parametrize("observed_stamp", [*STAMPS, None])
def test_references_of_monthly_means(stamp, observed_stamp):
    obs = observations(observed_stamp or stamp, is_stated=observed_stamp is not None)
    references = ["persistence", "climatology"]
    report = fq.verify(forecast_of(stamp), obs, "crps", reference=references, confidence=None)
    last_month = abs(OBSERVED[MONTHS] - OBSERVED[INITS - 1, None])
    np.testing.assert_allclose(report.crps_persistence, last_month.mean(0))
    plain = fq.verify(
        forecast_of("first").drop_vars("t2m_window"),
        observations("first", is_stated=False),
        "crps",
        reference="climatology",
        confidence=None,
    )
    np.testing.assert_allclose(report.crps_climatology, plain.crps_climatology)


@pytest.mark.parametrize("stamp", STAMPS)
def test_a_stored_climatology_is_that_of_the_month_covered(stamp):
    usual = xr.DataArray(np.arange(12.0), {"month": np.arange(1, 13)})
    report = fq.verify(
        forecast_of(stamp), observations(stamp), "mae", climatology=usual, confidence=None
    )
    np.testing.assert_allclose(report.mae_climatology, abs(OBSERVED[MONTHS] - MONTHS % 12).mean(0))


@pytest.mark.parametrize(
    ("stamp", "cure", "back"),
    [
        ("first", {"window": "mean calendar month"}, 1),
        ("end", {"window": "1 month"}, 1),
        ("first", {"cell_methods": "time: point"}, 0),
    ],
)
def test_persistence_of_months_needs_their_window(stamp, cure, back):
    forecast, obs = forecast_of(stamp).drop_vars("t2m_window"), observations(stamp, False)
    options = {"metrics": "crps", "reference": "persistence", "confidence": None}
    with pytest.raises(ValueError, match="persistence cannot tell which had ended"):
        fq.verify(forecast, obs, **options)
    report = fq.verify(forecast, fq.assumed(obs, cure), **options)
    errors = abs(OBSERVED[MONTHS] - OBSERVED[INITS - back, None])
    np.testing.assert_allclose(report.crps_persistence, errors.mean(0))
