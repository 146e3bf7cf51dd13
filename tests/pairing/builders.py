"""Small forecasts and observations whose right score is plain."""

import numpy as np
import pandas as pd
import xarray as xr

import fastuq as fq

START = np.datetime64("2024-01-01", "ns")


def hours(*values):
    return pd.to_timedelta(values, "h").values.astype("m8[ns]")


def ensemble(values, dim="member"):
    """Equal members, so that the CRPS is the absolute error."""
    return values.expand_dims({dim: 2})


def errors(forecast, obs):
    return fq.score(fq.Samples(ensemble(forecast)), obs)


def series(values, dim="time", attrs=None, **coords):
    """Values along one dimension. Lists and arrays among `coords` lie along it."""
    labels = {n: (dim, c) if isinstance(c, list | np.ndarray) else c for n, c in coords.items()}
    return xr.DataArray(np.asarray(values, float), labels, dim, attrs=attrs)


def bounded(values, ranges, method="sum", stamp=1):
    """Observed `tp` with CF time bounds, in hours after START. `stamp` is 0 at a window's start."""
    edges = START + hours(*np.ravel(ranges)).reshape(-1, 2)
    time = edges[:, 0] + (edges[:, 1] - edges[:, 0]) * stamp
    field = ("time", np.asarray(values, float), {"cell_methods": f"time: {method}", "units": "mm"})
    return xr.Dataset(
        {"tp": field, "time_bnds": (("time", "nv"), edges)},
        {"time": ("time", time, {"bounds": "time_bnds"})},
    )


def run(values, ranges, method="sum", starts=None):
    """An ensemble of `tp` with CF bounds on its lead, from START or from `starts` hours later."""
    edges = hours(*np.ravel(ranges)).reshape(-1, 2)
    attrs = {"cell_methods": f"step: {method}", "units": "mm"}
    field = series(values, "step", attrs, step=("step", edges[:, 1], {"bounds": "step_bnds"}))
    if starts is None:
        field = field.assign_coords(time=START)
    else:
        field = field.expand_dims(time=START + hours(*starts))
    return xr.Dataset({"tp": ensemble(field), "step_bnds": (("step", "nv"), edges)})


def same(actual, expected):
    np.testing.assert_allclose(np.squeeze(actual), expected, rtol=1e-6, atol=1e-9)
