"""The calibrations in the folder format2. They take the forecasts of `format1`.

Those files stand for ones that users hold, so they are never written again. To add a case, list
it in `CASES` and run `python -m tests.conformal.format2`, which writes only what is missing.
"""

from pathlib import Path

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split
from tests.conformal import format1

FOLDER = Path(__file__).with_name("format2")
CASES = {
    "split": (Split("cqr", alpha=[0.5, 0.1]), {}),
    "adaptive": (Adaptive("signed", alpha=[0.5, 0.1]), {}),
    "variables": (Split("normalized"), {"joint": "step"}),
    "epicscore_linear": (EpicScore("cqr", alpha=[0.1, 0.5]), {"joint": "lat"}),
    "discrete": (EpicScore("aps", alpha=0.5, own_mass=False), {}),
}


def inputs(name, days):
    forecast, obs, keywords = format1.inputs(name, days)
    if name != "discrete":
        return forecast, obs, keywords
    odds = xr.concat([abs(forecast.mu), forecast.sigma, 1 + 0 * forecast.mu], "kind")
    posterior = fq.Categorical(odds**2, "kind")
    return fq.Categorical(odds, "kind"), np.floor(abs(obs)) % 3, {"posterior": posterior}


def new(name):
    return inputs(name, np.arange(200, 203))


def values(regions):
    names = sorted(name for name in regions if name != "group_number")
    return np.concatenate([regions[name].values.ravel() for name in names]).astype(float)


def write(name):
    (calibrator, options), (forecast, obs, keywords) = CASES[name], inputs(name, np.arange(200))
    calibrator.fit(forecast, obs, dim="time", **options, **keywords)
    forecast, obs, keywords = new(name)
    if name == "adaptive":
        calibrator.update(calibrator.predict(forecast, **keywords), obs)
    calibrator.save(FOLDER / f"{name}.nc")
    np.savetxt(FOLDER / f"{name}.txt", values(calibrator.predict(forecast, **keywords)))


if __name__ == "__main__":
    for case in CASES:
        if not (FOLDER / f"{case}.nc").exists():
            write(case)
