"""Projections, layers, time bounds and cell methods, which files state beside their labels."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.commands.conftest import fastuq
from tests.pairing.builders import START, bounded, ensemble, errors, hours, run, same, series


@pytest.fixture
def opened(tmp_path):
    def through_files(*parts):
        paths = [
            tmp_path / f"{chr(97 + len(list(tmp_path.iterdir())) + n)}.nc"
            for n in range(len(parts))
        ]
        for part, path in zip(parts, paths, strict=True):
            part.to_netcdf(path)
        return fq.open_forecast(paths)

    return through_files


def utm(zone, code=True):
    own = f',AUTHORITY["EPSG","326{zone}"]' if code else ""
    return (
        f'PROJCS["WGS 84 / UTM zone {zone}N",PARAMETER["central_meridian",{6 * zone - 183}],'
        f'UNIT["metre",1,AUTHORITY["EPSG","9001"]]{own}]'
    )


def projected(hour=0, **mapping):
    labels = {"y": [0.0, 1e3], "x": [0.0, 1e3], "time": START + hours(hour)[0]}
    grid = xr.DataArray(np.eye(2), labels, ("y", "x"), "t", {"grid_mapping": "spatial_ref"})
    return grid.assign_coords(spatial_ref=((), 0, mapping))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"crs_wkt": utm(32)}, {"crs_wkt": utm(33)}),
        ({"spatial_ref": utm(32, code=False)}, {"spatial_ref": utm(33, code=False)}),
        ({"crs_wkt": utm(32)}, {"grid_mapping_name": "polar_stereographic"}),
        ({"proj4": "+proj=utm +zone=32"}, {"proj4": "+proj=utm +zone=33"}),
    ],
)
def test_projections_that_are_spelt_out_and_differ(opened, one, other):
    for call in (
        lambda: errors(projected(**one), projected(**other)),
        lambda: errors(opened(projected(**one)).t, opened(projected(**other)).t),
        lambda: opened(projected(**one), projected(6, **other)),
        lambda: opened(projected(**one), projected(**other).rename("u")),
    ):
        with pytest.warns(RuntimeWarning, match="projections differently"):
            call()


@pytest.mark.parametrize(
    "other",
    [
        {"spatial_ref": utm(32).replace(",", ",\n  ")},
        {"crs_wkt": 'PROJCRS["UTM 32", CS[Cartesian,2], ID["EPSG",32632]]'},
        {"epsg_code": "EPSG:32632"},
        {"crs_wkt": utm(32), "grid_mapping_name": "transverse_mercator"},
        {},
    ],
)
def test_spellings_of_one_projection(opened, other):
    same(errors(projected(crs_wkt=utm(32)), projected(**other)), 0)
    assert opened(projected(crs_wkt=utm(32)), projected(6, **other)).time.size == 2


def test_positions_settle_what_the_texts_of_projections_leave_open():
    places = {"lat": (("y", "x"), [[50, 50], [51, 51]]), "lon": (("y", "x"), [[8, 9], [8, 9]])}
    same(errors(*(projected(crs_wkt=utm(32, c)).assign_coords(places) for c in (True, False))), 0)
