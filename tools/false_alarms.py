"""Print how often `verify` calls two forecasts different, for docs/reference/methods.md."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import fastuq as fq

TRIALS, SPIN_UP = 4000, 150


def called_different(starts: int, correlation: float, share: float, gap: float = 0) -> float:
    """`share` of the errors' variance is AR(1), and the models are `gap` standard errors apart."""
    slow, quick = np.random.default_rng(starts).normal(size=(2, 2, TRIALS, starts + SPIN_UP))
    slow = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], slow)
    errors = 10 + (np.sqrt(share) * slow + np.sqrt(1 - share) * quick)[..., SPIN_UP:]
    errors[1] -= gap * np.sqrt(2 / starts)
    coords = {"trial": np.arange(TRIALS), "time": pd.date_range("2020", periods=starts)}
    a, b = (xr.DataArray(each, coords) for each in errors)
    table = fq.verify({"a": a, "b": b}, 0 * a, "crps", reference="a").sel(model="b")
    return float(((table.crps_skill_lower > 0) | (table.crps_skill_upper < 0)).mean())


if __name__ == "__main__":
    cases = [(0, 0), (0.8, 1), (0.9, 0.2), (0.97, 0.2), (0, 0, 2.8)]
    for starts in (60, 120, 365, 1000):
        cells = (f"{100 * called_different(starts, *case):.0f} %" for case in cases)
        print(f"| {starts:,} | {' | '.join(cells)} |")
