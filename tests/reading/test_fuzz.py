"""Whatever text the parsers are given, they answer or raise a plain error.

FASTUQ_FUZZ_CASES sets the number of cases for each parser.
"""

import contextlib
import os
import random

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fastuq._io.reading.dataset import open_forecast
from fastuq._io.reading.subset import select
from fastuq._io.tables.table_options import TableError, parse_table_options
from fastuq._labels.times import decode_dates, encodes_dates
from fastuq._labels.units import duration_seconds, raised, same_units
from fastuq._labels.windows import Window

CASES = int(os.environ.get("FASTUQ_FUZZ_CASES", 300))
NOISE = [*"0123456789:,;.-+*/^()[]=\"' \t\n\\TZ%é²µ\0", "e", "nan", "inf", "1e999", "9" * 25, "٣"]


def mutations(examples, count=CASES):
    """The examples with pieces cut, repeated, swapped for noise, or taken from one another."""
    rng = random.Random(0)
    for _ in range(count):
        text = rng.choice(examples)
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(0, len(text))
            end = start + rng.randint(0, 4)
            other = rng.choice(examples)[rng.randint(0, 8) :][:8]
            repeated = text[start:end] * rng.choice([2, 2, 2, 500])
            text = (
                text[:start]
                + rng.choice(["", other, repeated, *rng.choices(NOISE, k=3)])
                + text[end:]
            )
        yield text


@contextlib.contextmanager
def only(errors, text):
    """Let `errors` pass, and name the text that caused any other."""
    try:
        yield
    except errors:
        pass
    except Exception as error:
        pytest.fail(f"{text[:300]!r} raised {error!r}")


@pytest.fixture
def labelled():
    coords = {
        "time": pd.date_range("2024-01-01", periods=3),
        "step": pd.to_timedelta([0, 6, 36], "h"),
        "longitude": [0.0, 120.0, 240.0],
        "station": ["Washington, DC", "Boston", "Washington"],
        "number": [0, 1, 2],
        "model_time": xr.date_range("2024-02-29", periods=3, calendar="360_day"),
    }
    return xr.Dataset(coords=coords)


@pytest.mark.parametrize(
    ("request_", "dim", "kept"),
    [
        ("station=Washington, DC", "station", [0]),
        ('station="Washington, DC",Boston', "station", [0, 1]),
        ("station=Washington, Boston", "station", [1, 2]),
        ("site=Boston", "station", [1]),
        ("prediction_timedelta=6 hours:1d12h", "step", [1, 2]),
        ("lon=-130:10", "longitude", [0, 2]),
        ("member=1:", "number", [1, 2]),
    ],
)
def test_selections(labelled, request_, dim, kept):
    xr.testing.assert_identical(select(labelled, [request_]), labelled.isel({dim: kept}))


def test_a_selection_is_made_or_refused(labelled):
    examples = [
        *("time=2024-01-01T00:00:2024-01-02", "model_time=2024-02-30:", "step=6h:1d12h,0"),
        *("lon=-120:10.5", 'station="Washington, DC",Boston', "number=:1,2"),
    ]
    for text in mutations(examples):
        with only((), text):
            try:
                assert min(select(labelled, [text]).sizes.values()) > 0
            except ValueError as error:
                assert str(error).startswith("--select ")


def test_units_are_compared_without_fail():
    examples = [
        "kg m**-2 s**-1",
        "kg/(m2 s)",
        "W/m^2",
        "degrees Celsius",
        "(0 - 1)",
        "m s⁻¹",
        "mol/mol",
    ]
    for text, other in zip(mutations(examples), examples * CASES, strict=False):
        with only((), text):
            assert same_units(text, other) == same_units(other, text)
            assert isinstance(raised(text, 0.5), str)


@pytest.mark.filterwarnings("ignore::cftime.CFWarning")
def test_times_are_decoded_or_refused():
    examples = [
        *("hours since 2024-01-01 00:00:00", "months since 1960-1-1", "day as %Y%m%d.%f"),
        *("days since 1-1-1 00:00:0.0 +02:00", "nanoseconds since 1970-01-01T00:00Z"),
    ]
    rng = random.Random(0)
    for text in mutations(examples):
        numbers = rng.choice([[0, 1.5], [np.nan, 20240131], [-1e9, 1e30], [2**62, -(2**63)]])
        calendar = rng.choice(["standard", "standard", "360", "noleap", "julian", "x"])
        coord = xr.Variable("time", numbers, {"units": text, "calendar": calendar})
        with only((ValueError, OverflowError), f"{text} {calendar} {numbers}"):
            assert not encodes_dates(coord) or decode_dates(coord).shape == (2,)


def test_durations_and_windows_are_read_or_refused():
    for text in mutations(["6h", "1.5 days", "sum over 6h", "mean over 1 month ending +360h"]):
        with only(ValueError, text):
            assert np.isfinite(duration_seconds(text))
        with only(ValueError, text):
            window = Window.parse(text)
            assert window is None or Window.parse(str(window)).method == window.method


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_table_is_read_or_refused_by_its_fault(tmp_path):
    examples = [
        "date,station,lat,lon,obs,m1,m2\n2024-01-13,007,5,1,3.5,2,4\n2024-01-14,B,6,2,,0.5,1\n",
        "start;lead;member;window;v (mm)\n2024011300;6h;0;6h;1\n2024011300;6h;1;6h;2\n",
        "year,month,day,level,lat,lon,t\n2024,1,2,500,1,2,3\n2024,1,2,850,1,3,4\n",
        "Date,Time,id,v\n13/01/2024,06:00,a,1\n13/01/2024,06:00,b,2\n",
    ]
    for number, text in enumerate(mutations(examples, CASES // 3)):
        (path := tmp_path / f"{number % 100}.csv").write_text(text, encoding="utf-8")
        with only(TableError, text):
            assert open_forecast(path, chunks=None).load().data_vars


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_table_options_are_taken_or_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text("date,a1,a2,obs\n2024-01-13,1,2,3\n")
    examples = [
        *("members=t=a1:a2,obs", "members=a[12]*", "units=obs=mm", "window=mean over 24h"),
        *("date_format=%Y-%m-%d", "lead=24h", "missing=-999,M", "separator=,", "decimal=."),
        *("skip_rows=0", "time_zone=Europe/Berlin", "encoding=utf-8", "dims=a1"),
    ]
    for text in mutations(examples, CASES // 3):
        with only(ValueError, text):
            assert open_forecast(path, table=parse_table_options([text]), chunks=None).load()
