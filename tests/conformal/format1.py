"""The calibrations in the folder format1, and the forecasts that they are applied to.

Those files stand for ones that users hold, so they are never written again. To add a case, list
it in `CASES` and run `python -m tests.conformal.format1`, which writes only what is missing.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split

FOLDER = Path(__file__).with_name("format1")
CASES = {
    "split": (Split("cqr", bounds=(-2, None)), ()),
    "adaptive": (Adaptive("signed", window=2), ()),
    "variables": (Split("normalized"), ()),
    "epicscore_linear": (EpicScore("signed"), ()),
    **{f"epicscore_{m}": (EpicScore(model=m), ("step", "lat")) for m in ("gp", "bart", "mdn")},
}


def inputs(name, days):
    """Forecasts, observations and keywords from a formula, which no random generator can change."""
    coords = {
        "time": pd.Timestamp("2020-01-01") + pd.to_timedelta(3 * days, "D"),
        "step": pd.to_timedelta([1, 2], "D"),
        "lat": [50.5, 49.5],
        "height": 2.0,
    }
    phase = days[:, None, None] + np.array([[0.1, 0.2], [0.3, 0.4]])
    mu = xr.DataArray(np.sin(phase), coords, ("time", "step", "lat"), attrs={"units": "m"})
    sigma = mu.copy(data=1.1 + np.cos(2.3 * phase))
    obs = mu.copy(data=mu.values + sigma.values * np.sin(phase**2))
    if name == "variables":
        mu, obs = (xr.Dataset({"a": data, "b": -data}) for data in (mu, obs))
    keywords = {}
    if name in ("split", "adaptive"):
        keywords["groups"] = xr.where(mu > 0, "up", "down")
    if name.startswith("epicscore"):
        keywords["features"] = xr.Dataset({"u": sigma**2})
    return fq.Normal(mu, sigma), obs, keywords


def past(name):
    return inputs(name, np.arange(200))


def new(name):
    return inputs(name, np.arange(200, 203))


def write(name):
    (calibrator, pool), (forecast, obs, keywords) = CASES[name], past(name)
    calibrator.fit(forecast, obs, dim="time", pool=pool, **keywords)
    forecast, obs, keywords = new(name)
    if name == "adaptive":
        calibrator.update(calibrator.predict(forecast, **keywords), obs)
    calibrator.save(FOLDER / f"{name}.nc")
    np.savetxt(
        FOLDER / f"{name}.txt",
        calibrator.predict(forecast, **keywords).to_dataframe().filter(regex="lower|upper"),
    )


if __name__ == "__main__":
    for case in CASES:
        if not (FOLDER / f"{case}.nc").exists():
            write(case)
