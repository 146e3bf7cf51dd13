"""The fit in the folder format2: three variables, each with the distribution that was chosen.

That file stands for one that users hold, so it is never written again.
"""

from pathlib import Path

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq.postprocess import Emos
from tests.postprocess import format1

FOLDER = Path(__file__).with_name("format2")


def inputs(days, factor=1):
    forecast, obs, _ = format1.inputs("seasonal", days)
    return [
        xr.Dataset(
            {
                "t2m": (data + 280).assign_attrs(units="K"),
                "tp": (data - 1).clip(0).assign_attrs(units="mm"),
                "flow": (data + 1).assign_attrs(units="m3 s-1"),
            }
        )
        for data in (factor * forecast.values, obs)
    ]


def parameters(model):
    """The locations and scales of the fit and its refits, in and beyond the range of the fit."""
    found = []
    for factor in (1, 8):
        forecast = fq.Samples(inputs(format1.LATER, factor)[0])
        for predicted in (model.predict(forecast), model.predict_refits(forecast)):
            for name in ("t2m", "tp", "flow"):
                found += [array.values.ravel() for array in predicted[name]._arrays()]
    return np.concatenate(found).reshape(-1, 6)


if __name__ == "__main__" and not FOLDER.exists():
    FOLDER.mkdir()
    members, obs = inputs(format1.PAST)
    model = Emos(refits=2).fit(fq.Samples(members), obs, dim="time")
    model.save(FOLDER / "chosen.nc")
    np.savetxt(FOLDER / "chosen.txt", parameters(model), "%.12g")
