"""Race the engine against ecCodes at unpacking single GRIB messages, on one thread.

    python bench/archive_messages.py FILE ...

It times each file's first message, and the first file's values again in simple packing. Both sides
start from the message's bytes in memory. The answers are compared before any time is reported.
"""

import argparse
import math
import time
from pathlib import Path

import eccodes
import numpy as np

from fastuq._engine.binding import supported_isas, use_isa
from fastuq._engine.decoding import reuse_heap, unpack_grib

BARS = {"grid_simple": 3, "grid_ccsds": 3, "grid_complex_spatial_differencing": 6}
TURNS = 15


def with_eccodes(message, get=eccodes.codes_get_double_array):
    handle = eccodes.codes_new_from_message(message)
    eccodes.codes_set(handle, "missingValue", np.nan)
    values = get(handle, "values")
    eccodes.codes_release(handle)
    return values


def in_simple_packing(message, edition, bits):
    values = with_eccodes(message)
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
    source = eccodes.codes_new_from_message(message)
    for key in ("Ni", "Nj"):
        eccodes.codes_set(handle, key, eccodes.codes_get(source, key))
    eccodes.codes_set(handle, "bitsPerValue", bits)
    eccodes.codes_set_values(handle, values)
    return eccodes.codes_get_message(handle)


def race(name, message):
    """One row. ecCodes gets the quicker of its float32 and float64 routes."""
    expected = with_eccodes(message).astype(np.float32)
    stored, out = np.frombuffer(message, np.uint8), np.empty_like(expected)
    best = {}

    def timed(side, function, *arguments):
        began = time.perf_counter()
        function(*arguments)
        best[side] = min(best.get(side, math.inf), (time.perf_counter() - began) * 1e9 / out.size)

    for _ in range(TURNS):
        timed("ecCodes", with_eccodes, message, eccodes.codes_get_double_array)
        timed("ecCodes", with_eccodes, message, eccodes.codes_get_float_array)
        for isa in reversed(supported_isas()):
            use_isa(isa)
            out.fill(0)
            timed(isa, unpack_grib, stored, out)
            np.testing.assert_array_equal(out, expected)
    handle = eccodes.codes_new_from_message(message)
    packing, bits = (eccodes.codes_get(handle, key) for key in ("packingType", "bitsPerValue"))
    theirs, bar = best.pop("ecCodes"), BARS.get(packing)
    missed = " **missed**" if bar and theirs / best[supported_isas()[-1]] < bar else ""
    ours = [f"{ns:.2f} ({theirs / ns:.1f}×)" for ns in best.values()]
    row(name, f"{packing}, {bits} bits", f"{theirs:.2f}", *ours, f"{bar}×{missed}" if bar else "")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def first_message(path):
    with path.open("rb") as file:
        return eccodes.codes_get_message(eccodes.codes_grib_new_from_file(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="the first needs a regular grid")
    files = parser.parse_args().files
    reuse_heap()  # ecCodes gains by this, as it does in a command.
    titles = ["Message, ns a value", "Packing", "ecCodes", *reversed(supported_isas()), "Bar"]
    row(*titles)
    row(*["---"] * len(titles))
    for path in files:
        race(path.name, first_message(path))
    for edition, bits in [(2, 12), (1, 16)]:
        message = in_simple_packing(first_message(files[0]), edition, bits)
        race(f"{files[0].name}, repacked in GRIB {edition}", message)


if __name__ == "__main__":
    main()
