import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.labels.support import close, days, decomposition, field, leads

RUNS = field(ens=3, time=days(4), step=leads(0, 1, 2, 3), attrs={"units": "K"}).rename("t")


@pytest.mark.parametrize("form", [RUNS, RUNS.chunk(time=1), RUNS[:, ::-1], RUNS.to_dataset()])
def test_each_lag_is_an_earlier_start_for_the_same_valid_time(form):
    result = fq.lagged(form, 3)
    result = result.t if isinstance(result, xr.Dataset) else result
    assert bool(result.chunks) == bool(form.chunks)
    assert result.dims == ("lag", "ens", "time", "step")
    assert result.attrs == {"units": "K"}
    assert list(result.time.values) == list(days(4)[2:])
    result = result.compute()
    for lag, start, step in np.ndindex(3, 2, 4):
        expected = RUNS[:, 2 + start - lag, step + lag] if step + lag < 4 else np.full(3, np.nan)
        close(result[lag, :, start, step], expected)


def test_lags_decompose_and_score():
    lagged = fq.lagged(RUNS, 2)
    result = fq.decompose(fq.Samples(lagged), "lag")
    values = RUNS.values.transpose(1, 2, 0)
    close(result.epistemic[:, :3], decomposition([values[1:, :3], values[:-1, 1:]])[1])
    assert result.epistemic[:, 3].isnull().all()
    obs = xr.DataArray(np.arange(7.0), coords={"time": days(7)})
    close(fq.score(fq.Normal(lagged[1, 0, :, :3] * 0, 0), obs), np.add.outer([1, 2, 3], range(3)))


def test_other_calendars():
    starts = xr.date_range("2020-02-29", periods=4, calendar="360_day", use_cftime=True)
    close(fq.lagged(RUNS.assign_coords(time=starts), 2)[1, :, :, :3], RUNS[:, :3, 1:])


@pytest.mark.parametrize(
    ("data", "starts", "error", "text"),
    [
        (RUNS, 5, ValueError, "from 1 to the 4"),
        (RUNS, 1.5, TypeError, "number of starts"),
        (RUNS.values, 2, TypeError, "DataArray"),
        (RUNS.isel(step=0), 2, ValueError, "start and a lead dimension"),
        (RUNS.isel(step=[0]), 2, ValueError, "share a valid time"),
        (RUNS.isel(time=[0, 0, 1]), 2, ValueError, "more than once"),
    ],
)
def test_errors(data, starts, error, text):
    with pytest.raises(error, match=text):
        fq.lagged(data, starts)


def test_an_unread_file_stays_unread(tmp_path):
    RUNS.to_netcdf(tmp_path / "runs.nc")
    result = fq.lagged(fq.open_forecast(tmp_path / "runs.nc", chunks=None).t, 3)
    assert not result.variable._in_memory
    close(result[1:, 0, 1], fq.lagged(RUNS, 3)[1:, 0, 1])
    close(result, fq.lagged(RUNS, 3))
