import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.labels.support import close, crps


@pytest.fixture(scope="module")
def nmme(data_dir):
    """Undecoded files: months since 1960, members on `M`, and dimensions in two orders."""
    names = ("CCSM4", "CanSIPSIC3", "UCSB")
    return [xr.load_dataarray(data_dir / f"nmme/{n}.PRCP.nc", decode_times=False) for n in names]


def test_two_seasonal_models(nmme):
    result = fq.decompose([fq.Samples(model) for model in nmme[:2]])
    assert result.total.shape == (30, 1, 36, 41)
    means = [float(result[name].astype(float).mean()) for name in result]
    np.testing.assert_allclose(means, [178.126, 93.441, 84.685], atol=1e-3)


def test_seasonal_observations_meet_start_plus_lead(nmme):
    forecast, _, rain = nmme
    with pytest.raises(ValueError, match="regrid first"):
        fq.score(fq.Samples(forecast), rain)
    boxes = rain[..., 2:-2, 2:-2].coarsen(Y=4, X=4).mean()
    forecast = forecast.sel(Y=boxes.Y, X=boxes.X)
    expected = crps(np.moveaxis(forecast.values[:, 0], 1, -1).astype(float), boxes.values[0])
    result = fq.score(fq.Samples(forecast), boxes.isel(T=slice(None, None, -1)))
    np.testing.assert_allclose(result[:, 0], expected, rtol=1e-5, atol=1e-3)


def test_a_station_table(data_dir):
    table = pd.read_csv(data_dir / "stations/Magdeburg.csv").filter(regex=r"^(forc\.\d+|obs)$")
    table = table.dropna()
    close(fq.score(fq.Samples(table.drop(columns="obs")), table.obs).mean().round(3), 0.980)
