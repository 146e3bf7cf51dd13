"""The fits in the folder format1, and the forecasts that they are applied to.

Those files stand for ones that users hold, so they are never written again. To add a case, list
it in `CASES` and run `python -m tests.postprocess.format1`, which writes only what is missing.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fastuq as fq
from fastuq.postprocess import Emos

FOLDER = Path(__file__).with_name("format1")
CASES = {
    "seasonal": (Emos(refits=2), ()),
    "rain": (Emos("logistic", censor=(0, None), transform="sqrt", offsets=True, refits=2), "site"),
    "variables": (Emos(truncate=(0, 9), loss="log", seasonal=False, refits=2, block=4), ()),
}
PAST, LATER = np.arange(160), np.arange(200, 203)


def inputs(name, days):
    """Members, observations and keywords from a formula, which no random generator can change."""
    coords = {"time": pd.Timestamp("2020-01-01") + pd.to_timedelta(3 * days, "D"), "site": [7, 3]}
    phase = days[:, None] + np.array([0.1, 0.2])
    centre = xr.DataArray(2 + 2 * np.sin(phase), coords, ("time", "site"))
    sigma = 1.1 + np.cos(2.3 * phase)
    members = centre + centre.copy(data=sigma) * xr.DataArray([-0.4, 0.1, 0.3], dims="member")
    obs = centre + sigma * np.sin(phase**2) + [0, 0.5]
    members, obs = (array.clip(0).assign_attrs(units="mm") for array in (members, obs))
    if name == "variables":
        members, obs = (xr.Dataset({"a": data, "b": data / 2}) for data in (members, obs))
    keywords = {}
    if name == "rain":
        keywords = {"groups": np.array(["even", "odd"])[days % 2], "features": {"u": np.cos(days)}}
    return fq.Samples(members), obs, keywords


def parameters(model, name):
    """The locations and scales of the fit and its refits for the later days, in one flat array."""
    forecast, _, keywords = inputs(name, LATER)
    found = []
    for predicted in (
        model.predict(forecast, **keywords),
        model.predict_refits(forecast, **keywords),
    ):
        for array in predicted._arrays():
            found.append((array.to_dataarray() if name == "variables" else array).values.ravel())
    return np.concatenate(found)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, (model, pool) in CASES.items():
        if not (FOLDER / f"{name}.nc").exists():
            forecast, obs, keywords = inputs(name, PAST)
            model.fit(forecast, obs, dim="time", pool=pool, **keywords).save(FOLDER / f"{name}.nc")
            np.savetxt(FOLDER / f"{name}.txt", parameters(model, name).reshape(-1, 6), "%.12g")
