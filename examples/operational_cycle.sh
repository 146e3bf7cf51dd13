#!/bin/sh
# One operational cycle with the commands alone: learn from the history, issue probabilities and
# intervals for a new run, update when its observations arrive, issue the next run's, and draw them.
#
#     sh examples/operational_cycle.sh [FOLDER]
set -eu
mkdir -p "${1:-cycle}"
cd "${1:-cycle}"
mkdir -p runs obs issued chances

# Synthetic input: a biased, overconfident ensemble. A real job begins after this block.
python - <<'END'
import numpy as np
import pandas as pd
import xarray as xr

rng = np.random.default_rng(0)
grid = {"lat": np.arange(60.0, 39, -2), "lon": np.arange(-10.0, 21, 2)}
days, steps = pd.date_range("2024-01-01", "2024-06-04"), pd.to_timedelta([1, 2], "D")


def noise(**coords):
    shape = [len(labels) for labels in coords.values()]
    return xr.DataArray(rng.standard_normal(shape, np.float32), coords, list(coords))


def write(array, path):
    array.assign_attrs(units="K", long_name="synthetic 2 m temperature").rename("t2m").to_netcdf(path)


truth = 276 + 3 * noise(time=days, **grid)
error = noise(time=days[:-2], step=steps, **grid)
valid = truth.rename(time="valid_time").sel(valid_time=error.time + error.step)
runs = valid + 0.5 + error * (1 + (error.lat - 40) / 20) + 0.5 * noise(number=range(10), **error.indexes)
write(runs.sel(time=slice("2024-05-29")), "history.nc")
write(truth.sel(time=slice("2024-05-31")), "obs/history.nc")
for day in ("2024-06-01", "2024-06-02"):
    write(runs.sel(time=[day]), f"runs/{day}.nc")
write(truth.sel(time=["2024-06-02"]), "obs/2024-06-02.nc")
END

# Once: a calibrated distribution and an interval for every grid point and lead time.
fastuq fit history.nc --obs obs/history.nc -o t2m.fit.nc --overwrite
fastuq calibrate history.nc --obs obs/history.nc --method adaptive -o t2m.cal.nc --overwrite

issue() {
    fastuq predict "runs/$1.nc" --fit t2m.fit.nc --below 0degC -o "chances/$1.nc" --overwrite
    fastuq intervals "runs/$1.nc" --calibration t2m.cal.nc -o "issued/$1.nc" --overwrite
}

# 1 June: a run arrives.
issue 2024-06-01

# 2 June: observations verify that run's first lead time. The second is not observed yet, which
# gives a warning, and counts when the same command runs tomorrow.
fastuq update t2m.cal.nc --issued 'issued/*-01.nc' --obs 'obs/*.nc'
issue 2024-06-02
fastuq plot chances/2024-06-02.nc --select step=24h -o frost.png --overwrite
fastuq plot issued/2024-06-02.nc --select step=24h -o intervals.png --overwrite
