import pytest
import xarray as xr

import fastuq as fq
from tests.labels.support import close, days, field

ATTRS = {"units": "K", "standard_name": "air_temperature", "valid_range": [200, 330]}


@pytest.mark.parametrize(
    ("rule", "units"),
    [("crps", "K"), ("squared_error", "K2"), ("log", "1"), ("gaussian", "1"), (0.5, "K^(0.5)")],
)
def test_attributes(rule, units):
    mu = field(model=3, x=4, attrs=ATTRS).rename("t2m")
    rule = rule if isinstance(rule, str) else fq.Energy(rule)
    attrs = fq.decompose(fq.Normal(mu, 1.0), "model", rule, estimator="bma").epistemic.attrs
    assert attrs["units"] == units
    assert attrs.get("units_metadata") == (None if units == "1" else "temperature: difference")
    assert attrs["long_name"].startswith("epistemic uncertainty of t2m")
    assert attrs["rule"] == (rule if isinstance(rule, str) else "energy")
    assert attrs["estimator"] == "bma"
    assert ("gamma" in attrs) == (rule == "gaussian")
    assert not {"standard_name", "valid_range"} & set(attrs)
    assert mu.attrs == ATTRS


def test_packing_is_not_inherited(tmp_path):
    data = xr.Dataset({"t": (("x", "ens"), [[280.0, 281.0]], ATTRS)}, {"x": [0.25]})
    packing = {"dtype": "int16", "add_offset": 280.0, "scale_factor": 1.0, "_FillValue": -1}
    data.to_netcdf(tmp_path / "in.nc", encoding={"t": packing})
    with xr.open_dataset(tmp_path / "in.nc") as packed:
        result = fq.entropy(fq.Samples(packed.t))
        assert packed.x.encoding
    assert not result.encoding and not result.x.encoding
    result.to_netcdf(tmp_path / "out.nc")
    close(xr.load_dataarray(tmp_path / "out.nc"), [0.5])


def test_zarr_2_in_and_3_out(tmp_path):
    data = field(model=2, time=days(3), ens=4).assign_coords(area=("time", [1.0, 2.0, 3.0]))
    data.to_dataset(name="t").to_zarr(tmp_path / "in.zarr", zarr_format=2)
    result = fq.decompose(fq.Samples(xr.open_zarr(tmp_path / "in.zarr").t), "model")
    result.to_zarr(tmp_path / "out.zarr", zarr_format=3, consolidated=False)
    written = xr.open_zarr(tmp_path / "out.zarr", consolidated=False)
    xr.testing.assert_allclose(written.compute(), fq.decompose(fq.Samples(data), "model"))


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_the_grid_mapping_is_kept(tmp_path, decode_coords):
    data = field(ens=3, x=[0.0, 1.0], attrs={"grid_mapping": "crs"}).to_dataset(name="t")
    data["crs"] = ((), 0, {"grid_mapping_name": "transverse_mercator"})
    data.to_netcdf(tmp_path / "in.nc")
    data = xr.load_dataset(tmp_path / "in.nc", decode_coords=decode_coords)
    fq.entropy(fq.Samples(data)).to_netcdf(tmp_path / "out.nc")
    written = xr.load_dataset(tmp_path / "out.nc")
    assert written.t.attrs["grid_mapping"] == "crs"
    assert written.crs.attrs["grid_mapping_name"] == "transverse_mercator"
