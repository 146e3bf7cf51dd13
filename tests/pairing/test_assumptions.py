"""`assumed` states what a file does not."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.preparing.assumptions import assumed
from fastuq._labels.unread import is_unread

TIMES = pd.date_range("2024-01-31T12", periods=4, freq="6h")


def era5():
    return xr.Dataset(
        {
            "tp": ("time", [1.0, -3, 2, 4], {"units": "m", "GRIB_stepType": "accum"}),
            "t2m": ("time", [280.0, 281, 282, 283], {"units": "K", "standard_name": "wrong_name"}),
        },
        {"time": TIMES, "height": 10.0},
    )


def test_a_key_applies_to_all_fields_unless_it_names_one():
    data = era5()
    result = assumed(data, {"t2m.units": "degC", "units": 1, "standard_name": "none"})
    assert result.t2m.attrs == {"units": "degC"}
    assert result.tp.units == "1"
    assert data.identical(era5())


def test_labels_are_set_and_removed():
    result = assumed(era5(), {"height": "2", "step": "24h", "init_time": "2024-01-01T13:00+01:00"})
    assert result.height == 2
    assert result.step == np.timedelta64(24, "h")
    assert result.init_time == np.datetime64("2024-01-01T12")
    assert "height" not in assumed(era5().tp, {"height": None}).coords
    assert assumed(era5(), {"height.units": "cm"}).height.units == "cm"


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        ("1h", ["sum over 1h"] * 4),
        ("Mean over 1 day", ["mean over 24h"] * 4),
        ("since previous", ["sum over 6h"] * 4),
        ("since 00:00", [f"sum over {n}h" for n in (12, 18, 24, 6)]),
        ("since 06:00, 18:00", [f"sum over {n}h" for n in (6, 12, 6, 12)]),
        ("calendar day", [f"sum over 24h ending +{n}h" for n in (12, 6, 24, 18)]),
        ("calendar month", [f"sum over 1 month ending +{n}h" for n in (12, 6, 696, 690)]),
    ],
)
def test_windows(words, labels):
    result = assumed(era5(), {"window": words})
    assert np.broadcast_to(result.tp_window, 4).tolist() == labels
    assert ("t2m_window" in result.coords) == words.startswith("Mean")
    assert "tp_window" not in assumed(result, {"window": "none"}).coords


@pytest.mark.parametrize("chunks", [None, 2])
def test_missing_values_are_masked_lazily(tmp_path, chunks):
    era5().to_netcdf(tmp_path / "era5.nc")
    result = assumed(fq.open_forecast(tmp_path / "era5.nc", chunks=chunks), {"missing": "-3, 4"})
    assert result.tp.chunks if chunks else is_unread(result.tp.variable)
    np.testing.assert_array_equal(result.tp, [1, np.nan, 2, np.nan])
    assert result.tp.units == "m"


@pytest.mark.parametrize(
    ("assume", "message"),
    [
        ({"rain.units": "mm"}, "the variables are tp, t2m"),
        ({"unit": "mm"}, "the key is 'units'"),
        ({"_FillValue": -3}, "the key is 'missing'"),
        ({"units": ""}, "give a key and a value"),
        ({"window": "6"}, "no time window"),
        ({"window": "since start"}, "no init time"),
        ({"t2m.window": "24h"}, "'mean over 24h'"),
        ({"missing": "M"}, "give numbers"),
        ({"time": "2024-01-01"}, "it has 4 labels"),
        ({"step": "24"}, "not a fixed duration"),
    ],
)
def test_refusals(assume, message):
    with pytest.raises(ValueError, match=message):
        assumed(era5(), assume)
