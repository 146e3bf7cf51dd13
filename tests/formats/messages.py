"""GRIB messages made by ecCodes, key by key."""

import struct

import numpy as np
import pytest

eccodes = pytest.importorskip("eccodes")

GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 52,
    "latitudeOfLastGridPointInDegrees": 50,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 3,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}


def message(values=1.0, sample="regular_ll_sfc_grib2", grid=GRID, **keys):
    """The bytes of one message. NaN goes in the bitmap."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    values = np.full(12, values, float) if np.isscalar(values) else np.ravel(values).astype(float)
    gaps = {"missingValue": 1e20} | ({"bitmapPresent": 1} if np.isnan(values).any() else {})
    packing = keys.pop("packingType", None)
    for key, value in (grid | {"bitsPerValue": 16} | keys | gaps).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=1e20))
    if packing:
        eccodes.codes_set(handle, "packingType", packing)
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def rain(first, last, amount=None, **keys):
    """A total from hour `first` to hour `last`, of 1 mm an hour unless `amount` is given."""
    kind = {"productDefinitionTemplateNumber": 11, "paramId": 228228, "stepType": "accum"}
    amount = last - first if amount is None else amount
    return message(amount, **kind, **keys, stepRange=f"{first}-{last}")


def sections(content):
    """The number and the bytes of each section of a message of edition 2, from section 1 on."""
    at = 16
    while at < len(content) - 4:
        length, number = struct.unpack_from(">IB", content, at)
        yield number, content[at : at + length]
        at += length


def is_misread_by_eccodes(content):
    """ecCodes 2.39 takes complex packing for a constant field if its references have no bits."""
    packing = dict(sections(content))[5]
    is_old = eccodes.codes_get_api_version(int) < 25000
    return is_old and packing[10] in (2, 3) and packing[19] == 0


def written(path, *messages):
    path.write_bytes(b"".join(messages))
    return path


def each_message(path):
    """ecCodes' handle of each message in turn."""
    with path.open("rb") as file:
        while (handle := eccodes.codes_grib_new_from_file(file)) is not None:
            yield handle
            eccodes.codes_release(handle)
