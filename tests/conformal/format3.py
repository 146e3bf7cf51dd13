"""The calibrations in the folder format3: defaults on a bounded variable, with one small group.

Those files stand for ones that users hold, so they are never written again. To add a case, list
it in `CASES` and run `python -m tests.conformal.format3`, which writes only what is missing.
"""

from pathlib import Path

import numpy as np

from fastuq.conformal import Adaptive, EpicScore, Split
from tests.conformal import format1, format2

FOLDER = Path(__file__).with_name("format3")
CASES = {"split": Split(alpha=[0.5, 0.1]), "adaptive": Adaptive(), "epicscore": EpicScore()}


def inputs(days):
    forecast, obs, _ = format1.inputs("", days)
    groups = forecast.mu.time.copy(data=days % 8 == 0)
    return forecast, obs.clip(0), {"groups": groups}


def new():
    return inputs(np.arange(240, 243))


def write(name):
    forecast, obs, keywords = inputs(np.arange(240))
    calibrator = CASES[name].fit(forecast, obs, dim="time", **keywords)
    forecast, obs, keywords = new()
    if name == "adaptive":
        calibrator.update(calibrator.predict(forecast, **keywords), obs)
    calibrator.save(FOLDER / f"{name}.nc")
    np.savetxt(FOLDER / f"{name}.txt", format2.values(calibrator.predict(forecast, **keywords)))


if __name__ == "__main__":
    for case in CASES:
        if not (FOLDER / f"{case}.nc").exists():
            write(case)
