"""In every scanning mode, each value lies where the GRIB tables put it.

The reference is ecCodes' own geometry in the one mode that it gets right for every grid: eastwards
and northwards, row by row. A test stores the same points in another order, as code table 3.4 says.
"""

import numpy as np
import pytest

from fastuq._io.reading.dataset import open_forecast
from tests.formats.messages import each_message, eccodes, message, written

ROWS, COLUMNS = 4, 3
WESTWARDS, NORTHWARDS, BY_COLUMN, ALTERNATES = 128, 64, 32, 16
SPHERE = {"shapeOfTheEarth": 6, "numberOfDataPoints": ROWS * COLUMNS, "Nx": COLUMNS, "Ny": ROWS}
DEGREES = {
    "Ni": COLUMNS,
    "Nj": ROWS,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}
METRES = {"DxInMetres": 90_000, "DyInMetres": 110_000}
LAMBERT = {"gridDefinitionTemplateNumber": 30} | SPHERE | METRES | {"LoVInDegrees": 350}
POLAR = (
    {"gridDefinitionTemplateNumber": 20} | SPHERE | METRES | {"orientationOfTheGridInDegrees": 40}
)
NORTH = {"LaDInDegrees": 33, "Latin1InDegrees": 33, "Latin2InDegrees": 45}
SOUTH = {key: -value for key, value in NORTH.items()} | {"projectionCentreFlag": 128}
MERCATOR = {"gridDefinitionTemplateNumber": 10} | SPHERE | {"DiInMetres": 9e4, "DjInMetres": 9e4}
GRIDS = {
    "regular": ("regular_ll_sfc_grib2", DEGREES, 50),
    "edition 1": ("regular_ll_sfc_grib1", DEGREES, 50),
    "rotated": ("rotated_ll_sfc_grib2", DEGREES | {"latitudeOfSouthernPoleInDegrees": -40}, 50),
    "lambert": ("GRIB2", LAMBERT | NORTH, 50),
    "lambert south": ("GRIB2", LAMBERT | SOUTH, -50),
    "lambert on WGS 84": ("GRIB2", LAMBERT | NORTH | {"shapeOfTheEarth": 5}, 50),
    "polar": ("GRIB2", POLAR | {"LaDInDegrees": 60}, 50),
    "polar south": ("GRIB2", POLAR | {"LaDInDegrees": -60, "projectionCentreFlag": 128}, -50),
    "mercator": ("GRIB2", MERCATOR | {"LaDInDegrees": 50, "orientationOfTheGridInDegrees": 0}, 50),
}


def corners(first, last):
    keys = {
        "latitudeOfFirstGridPointInDegrees": first[0],
        "longitudeOfFirstGridPointInDegrees": first[1],
    }
    if last is not None:
        keys |= {
            "latitudeOfLastGridPointInDegrees": last[0],
            "longitudeOfLastGridPointInDegrees": last[1],
        }
    return {key: float(value) for key, value in keys.items()}


def stored_order(mode):
    """The row and column of each stored point, counted from the south-west."""
    rows = list(range(ROWS))[:: 1 if mode & NORTHWARDS else -1]
    columns = list(range(COLUMNS))[:: -1 if mode & WESTWARDS else 1]
    lines = [[(r, c) for c in columns] for r in rows]
    if mode & BY_COLUMN:
        lines = [[(r, c) for r in rows] for c in columns]
    turns = [-1 if mode & ALTERNATES and number % 2 else 1 for number in range(len(lines))]
    order = [point for line, turn in zip(lines, turns, strict=True) for point in line[::turn]]
    return order, (rows[-1], columns[-1])


@pytest.mark.parametrize("kind", GRIDS)
def test_scanning_modes(tmp_path, kind):
    sample, grid, south = GRIDS[kind]
    in_degrees, has_last = "Ni" in grid, "DxInMetres" not in grid
    numbers = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
    plain = corners((south, 10), (south + 3, 12) if has_last else None) | {
        "scanningMode": NORTHWARDS
    }
    for handle in each_message(written(tmp_path / "plain", message(numbers, sample, grid | plain))):
        true = np.stack(
            [eccodes.codes_get_array(handle, f"{key}itudes") for key in ("lat", "long")], 1
        )
    stated = (
        np.mgrid[south : south + 4, 10:13].transpose(1, 2, 0)
        if in_degrees
        else true.reshape(4, 3, 2)
    )
    for mode in range(0, 256, 32 if kind == "edition 1" else 16):
        order, opposite = stored_order(mode)
        for last in {opposite, order[-1]} if in_degrees else [opposite]:
            keys = corners(stated[order[0]], stated[last] if has_last else None) | {
                "scanningMode": mode
            }
            content = message([numbers[point] for point in order], sample, grid | keys)
            (found,) = open_forecast(written(tmp_path / "f", content), chunks=None).values()
            at = [
                found[key].broadcast_like(found).values.ravel() for key in ("latitude", "longitude")
            ]
            expected = true[found.values.ravel().astype(int)]
            np.testing.assert_allclose(np.stack(at, 1), expected, atol=2e-5, err_msg=f"mode {mode}")


def test_a_real_grid_whose_rows_alternate(data_dir):
    """Coasts run across rows, so a row's sea is nearly that of the next, unless one is reversed."""
    found = open_forecast(data_dir / "formats" / "ds.waveh.5.grib", chunks=None).shww
    sea = ~np.isnan(found.values).reshape(1793, 2517)
    assert (sea[1:] != sea[:-1]).sum() < 0.02 * sea.sum()
    longitudes = found.longitude.values.reshape(sea.shape)
    assert (longitudes == longitudes[0]).all()
