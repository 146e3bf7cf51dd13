"""The engine's GRIB decoders against ecCodes, bit for bit, on every instruction set."""

import itertools
import struct
from functools import cache

import numpy as np
import pytest

from fastuq._engine.decoding import unpack_grib
from fastuq._io.lazy_array import InputFile
from fastuq._io.reading.dataset import open_forecast
from tests.formats.messages import (
    GRID,
    each_message,
    eccodes,
    is_misread_by_eccodes,
    message,
    sections,
    written,
)

SHAPES = ("smooth", "noisy", "dry", "saturated", "drizzle", "spiky", "constant")


def drawn(rng, shape, count):
    """Values from 0 to 1. Between them, the shapes make an encoder use every code that it has."""
    walk = np.cumsum(rng.normal(size=count))
    walk = (walk - walk.min()) / (np.ptp(walk) or 1)
    rare = rng.random(count) < 0.02
    return {
        "smooth": walk,
        "noisy": rng.random(count),
        "dry": np.maximum(walk - 0.8, 0),
        "saturated": np.clip(3 * walk - 1, 0, 1),
        "drizzle": np.append(1, 0.5 + (rng.random(count - 1) < 0.2) * 2.0 ** -rng.integers(4, 30)),
        "spiky": np.where(rare, rng.random(count), 0.5 + walk / 1000),
        "constant": np.full(count, 0.3),
    }[shape]


def row_of(count):
    return GRID | {"Ni": count, "Nj": 1}


def encoded(rng, shape, **keys):
    """A message from ecCodes' encoder, with a random size, range, decimal scale and bitmap."""
    count = int(rng.choice([rng.integers(2, 70), rng.integers(70, 1500), rng.integers(4000, 9000)]))
    values = (drawn(rng, shape, count) - rng.choice([0, 0.5, -20])) * 10.0 ** rng.integers(-6, 6)
    if rng.random() < 0.4:
        values[1:][drawn(rng, rng.choice(["noisy", "smooth"]), count - 1) < rng.random()] = np.nan
    handle = eccodes.codes_new_from_message(
        message(np.arange(count), keys.pop("sample", "regular_ll_sfc_grib2"), row_of(count))
    )
    gaps = {"missingValue": 1e20, "bitmapPresent": int(np.isnan(values).any())}
    for key, value in (keys | gaps).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=1e20))
    if eccodes.codes_get(handle, "bitsPerValue"):
        eccodes.codes_set(handle, "decimalScaleFactor", int(rng.choice([0, 0, 1, 3, 7, -2])))
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def packed(numbers, widths):
    """Numbers of the given widths, one after another, filled up to a whole byte."""
    numbers, widths = np.broadcast_arrays(np.asarray(numbers, np.int64), widths)
    places = np.arange(40)[::-1]
    return np.packbits((numbers[:, None] >> places & 1)[places < widths[:, None]]).tobytes()


def signed(number, size):
    return (abs(number) | (number < 0) << 8 * size - 1).to_bytes(size)


def in_groups(rng, shape, bits, order, missing_kinds):
    """A message in complex packing, with the choices that ecCodes' own encoder never makes."""
    count = int(rng.choice([rng.integers(3, 40), rng.integers(1000, 3000)]))
    numbers = np.rint(drawn(rng, shape, count) * (2**bits - 1)).astype(np.int64)
    is_gap = drawn(rng, rng.choice(["noisy", "smooth"]), count) < rng.random() * bool(missing_kinds)
    is_gap[rng.choice(count, 3, replace=False)] = False
    kind = is_gap * rng.integers(1, max(missing_kinds, 1) + 1, rng.choice([1, count]))
    start = b""
    if order:
        steps = np.diff(numbers[~is_gap], order)
        heads = [*numbers[~is_gap][:order].tolist(), int(steps.min())]
        size = max(abs(head).bit_length() for head in heads) // 8 + 1
        start = b"".join(signed(head, size) for head in heads)
        numbers[~is_gap] = np.append(np.zeros(order, int), steps - steps.min())

    least_length, length_step = int(rng.integers(1, 9)), int(rng.integers(1, 4))
    scaled = rng.integers(0, rng.choice([1, 8, 100]), count)
    ends = np.cumsum(least_length + length_step * scaled)
    groups = np.split(np.arange(count), ends[ends < count])
    references, widths = np.zeros((2, len(groups)), np.int64)
    reference_bits = (int(numbers.max()) + missing_kinds).bit_length() or 1
    for g, at in enumerate(groups):
        present = numbers[at][~is_gap[at]]
        references[g] = present.min() if present.size else 2**reference_bits - kind[at[0]]
        if np.ptp(kind[at]) or (present.size and np.ptp(present)):
            spread = int(present.max() - references[g]) if present.size else 0
            widths[g] = (spread + missing_kinds).bit_length()
        numbers[at] = np.where(is_gap[at], 2 ** widths[g] - kind[at], numbers[at] - references[g])
    scaled = scaled[: len(groups)]
    width_bits, length_bits = int(np.ptp(widths)).bit_length(), int(scaled.max()).bit_length()
    data = start + packed(references, reference_bits) + packed(widths - widths.min(), width_bits)
    data += packed(scaled, length_bits) + packed(numbers, np.repeat(widths, list(map(len, groups))))

    packing = struct.pack(">IHf", count, 3 if order else 2, rng.normal(0, 300))
    packing += signed(int(rng.integers(-9, 3)), 2) + signed(int(rng.choice([0, 2, -1])), 2)
    packing += struct.pack(">4B8xI", reference_bits, 0, 1, missing_kinds, len(groups))
    packing += struct.pack(">2BIB", widths.min(), width_bits, least_length, length_step)
    packing += struct.pack(">IB", len(groups[-1]), length_bits)
    packing += bytes([order, size]) if order else b""
    bitmap, points = b"\xff", count
    if rng.random() < 0.3:
        points += int(rng.integers(0, 200))
        bitmap = b"\0" + np.packbits(rng.permutation(points) < count).tobytes()
    return replaced(
        message(np.zeros(points), grid=row_of(points)), {5: packing, 6: bitmap, 7: data}
    )


def replaced(content, bodies):
    """A message of edition 2 with other contents in some of its sections."""
    parts = {number: section[5:] for number, section in sections(content)} | bodies
    body = b"".join(struct.pack(">IB", len(part) + 5, n) + part for n, part in parts.items())
    return content[:8] + struct.pack(">Q", len(body) + 20) + body + b"7777"


def with_reference(content):
    """A message, and ecCodes' values for it."""
    handle = eccodes.codes_new_from_message(content)
    eccodes.codes_set(handle, "missingValue", np.nan)
    values = eccodes.codes_get_double_array(handle, "values").astype(np.float32)
    eccodes.codes_release(handle)
    return content, values


@cache
def cases(family, seed=0):
    rng = np.random.default_rng(seed)
    every = list(itertools.product(range(1, 33), SHAPES))
    if family.startswith("simple"):
        sample = f"regular_ll_sfc_grib{family[-1]}"
        found = [encoded(rng, shape, sample=sample, bitsPerValue=bits) for bits, shape in every]
    elif family == "ccsds":
        found = [
            encoded(
                rng,
                shape,
                packingType="grid_ccsds",
                bitsPerValue=bits,
                ccsdsBlockSize=size,
                ccsdsRsi=int(rng.choice([1, 2, 63, 64, 65, 128, 200, 4096])),
                ccsdsFlags=int(rng.choice([14, 14, 14, 12, 6])),
            )
            for (bits, shape), size in itertools.product(every, (8, 16, 32, 64))
        ]
    elif family == "complex":
        packings = ("grid_complex", "grid_complex_spatial_differencing")
        found = [
            encoded(rng, shape, packingType=packing, bitsPerValue=bits)
            for (bits, shape), packing in itertools.product(every, packings)
            if bits <= 24
        ]
        found = [content for content in found if not is_misread_by_eccodes(content)]
    else:
        found = [
            in_groups(rng, rng.choice(SHAPES), bits, order, kinds)
            for bits, order, kinds in itertools.product(range(29), range(3), range(3))
            for _ in range(2)
        ]
    return [with_reference(content) for content in found]


def assert_same_bits(content, expected):
    found = np.full(expected.size, -1, np.float32)
    assert unpack_grib(np.frombuffer(content, np.uint8), found)
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("family", ["simple 1", "simple 2", "ccsds", "complex", "groups"])
def test_drawn_messages(isa, family):
    for content, expected in cases(family):
        assert_same_bits(content, expected)


def test_real_messages(isa, data_dir):
    paths = sorted((data_dir / "formats").glob("*.grib*"))
    assert paths
    for path in paths:
        for handle in itertools.islice(each_message(path), 5):
            assert_same_bits(*with_reference(eccodes.codes_get_message(handle)))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("bits", [29, 30, 31, 32])
def test_complex_packing_too_wide_for_32_bit_sums(tmp_path, bits, order):
    rng = np.random.default_rng([bits, order])
    for number, shape in enumerate(["smooth", "dry", "constant"]):
        content, expected = with_reference(in_groups(rng, shape, bits, order, number))
        found = open_forecast(written(tmp_path / shape, content), chunks=None).t.values
        np.testing.assert_array_equal(found.ravel(), expected)


PACKINGS = ["grid_simple", "grid_ccsds", "grid_complex", "grid_complex_spatial_differencing"]


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("section", [6, 7])
def test_damaged_values_name_their_message(tmp_path, packing, section):
    values = np.append(np.nan, np.random.default_rng(0).random(11))
    good, bad = (message(values, packingType=packing, step=step) for step in (0, 6))
    parts = dict(sections(bad))
    # A bitmap with a point too many, or data that are cut short.
    bad = replaced(bad, {6: b"\0\xff\xf0"} if section == 6 else {7: parts[7][5:-3]})
    field = open_forecast(written(tmp_path / "f.grib", good, bad), chunks=None).t
    assert int(field[0].count()) == 11
    with pytest.raises(OSError, match=rf"f\.grib: .*the GRIB message at byte {len(good)}\b"):
        field.load()


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("bits", [3, 13, 16, 32])
def test_a_band_of_simple_packing_is_read_alone(isa, tmp_path, monkeypatch, edition, gaps, bits):
    values = np.random.default_rng(bits).random((501, 333))
    values[0, 0] = np.nan if gaps else 0
    grid = GRID | {"Nj": 501, "Ni": 333, "longitudeOfLastGridPointInDegrees": 332}
    grid["jDirectionIncrementInDegrees"] = 0.004
    content = message(values, f"regular_ll_sfc_grib{edition}", grid, bitsPerValue=bits)
    expected = with_reference(content)[1].reshape(values.shape)
    (field,) = open_forecast(written(tmp_path / "f", b"header", content), chunks=None).values()
    sizes, read = [], InputFile.read
    monkeypatch.setattr(InputFile, "read", lambda *args: sizes.append(args[2]) or read(*args))
    for rows in (slice(0, 2), [47, 41, 43], slice(499, None), 77):
        sizes.clear()
        np.testing.assert_array_equal(field[rows, 5:], expected[rows, 5:])
        assert (sum(sizes) < len(content) / 2) != gaps


def test_arrays_are_checked_before_the_engine_sees_them():
    content = np.frombuffer(message(np.arange(12)), np.uint8)
    with pytest.raises(TypeError, match="float32"):
        unpack_grib(content, np.empty(12))
    with pytest.raises(ValueError, match="contiguous"):
        unpack_grib(content, np.empty(24, np.float32)[::2])
    with pytest.raises(ValueError, match="do not agree"):
        unpack_grib(content, np.empty(11, np.float32))
