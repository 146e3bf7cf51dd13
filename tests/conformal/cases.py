"""Exchangeable simulated forecasts, shared by the conformal tests."""

import numpy as np
import pandas as pd
import xarray as xr

import fastuq as fq

INTERVAL_SCORES = ("absolute", "signed", "normalized", "cqr", "cqr_r", "uacqr_s", "uacqr_p")
SCORES = (*INTERVAL_SCORES, "density", "aps")


def simulate(score, shape, seed):
    """A biased, overconfident forecast that suits `score`, and its observations."""
    rng = np.random.default_rng(seed)
    mean, spread = rng.normal(size=shape), rng.uniform(0.5, 2, shape)
    obs = mean + 0.4 + 1.3 * spread * rng.standard_t(5, shape)
    mean, spread = mean[..., None], spread[..., None]
    if score == "aps":
        logits = rng.normal(size=(*shape, 6))
        chances = np.exp(1.5 * logits)
        obs = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        return fq.Categorical(chances / chances.sum(-1, keepdims=True), -1), obs
    if score.startswith("uacqr"):
        half = spread * rng.uniform(0, 6, (2, *shape, 20))
        return fq.Band(mean - half[0], mean + half[1], -1), obs
    if score == "density":
        return fq.NormalMixture(mean + spread * [-1, 1], spread * [0.4, 0.6], -1), obs
    return fq.Samples(mean + spread * rng.normal(size=(*shape, 5))), obs


def inside(regions, obs):
    """Whether each observation is in its region, worked out without the package."""
    if hasattr(regions, "included"):
        return np.take_along_axis(regions.included, obs[..., None], -1)[..., 0]
    if regions.lower.ndim > obs.ndim:
        return ((regions.lower <= obs[..., None]) & (obs[..., None] <= regions.upper)).any(-1)
    return (regions.lower <= obs) & (obs <= regions.upper)


def archive(days=400, seed=0, first="2020-01-01", dtype="f8"):
    """Members on (time, step, number, lat, lon), and observations on their valid times."""
    rng = np.random.default_rng(seed)
    grid = {"lat": [10.1, 20.2, 30.3], "lon": [0.0, 90.0, 180.0, 270.0]}
    dates = pd.date_range(first, periods=days + 2)
    truth = 280 + 3 * rng.normal(size=(days + 2, 3, 4))
    valid = np.stack([truth[1:-1], truth[2:]], axis=1)[:, :, None]
    error = rng.normal(size=(days, 2, 1, 3, 4)) * np.arange(1, 25).reshape(2, 1, 3, 4) / 8
    members = xr.DataArray(
        (valid + error + 0.3 * rng.normal(size=(days, 2, 5, 3, 4))).astype(dtype),
        {"time": dates[:days], "step": pd.to_timedelta([1, 2], "D"), **grid},
        ("time", "step", "number", "lat", "lon"),
        name="t2m",
        attrs={"units": "K", "standard_name": "air_temperature"},
    )
    obs = xr.DataArray(truth, {"time": dates, **grid}, ("time", "lat", "lon"), attrs={"units": "K"})
    return members, obs
