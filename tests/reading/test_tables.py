"""Tables as people keep them open as the arrays that they spell out, or are refused by name."""

import copy
import csv
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._base.messages import advising_flags
from fastuq._io.reading.subset import select
from fastuq._io.tables import parsing, table_writer
from fastuq._io.tables.table_options import parse_table_options
from fastuq._io.tables.table_writer import write_table

NAN = np.nan
CLEAN = """\
date,station,lat,lon,obs,m1,m2
2024-01-13,00433,52.5,13.25,3.5,2.25,4.5
2024-01-13,NA,51.0,-3.75,-1.5,0.5,
2024-02-02,00433,52.5,13.25,1204.5,1200.25,1210.5
"""


@pytest.fixture
def opened(tmp_path):
    def open_text(text, name="t.csv", member_dim=None, **table):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return fq.open_forecast(tmp_path / name, table=table, member_dim=member_dim).load()

    return open_text


def dates(*texts):
    return np.array(texts, "M8[ns]")


def assert_clean(data):
    assert data.m.dims == ("date", "station", "member")
    np.testing.assert_array_equal(data.date, dates("2024-01-13", "2024-02-02"))
    assert data.station.values.tolist() == ["00433", "NA"]
    assert (data.lon.dims, data.lon.values.tolist()) == (("station",), [13.25, -3.75])
    np.testing.assert_array_equal(data.obs, [[3.5, -1.5], [1204.5, NAN]])
    members = [[[2.25, 4.5], [0.5, NAN]], [[1200.25, 1210.5], [NAN, NAN]]]
    np.testing.assert_array_equal(data.m, members)
    assert fq.Samples(data.m).dim == "member"


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


def dated(first, second):
    return CLEAN.replace("2024-01-13", first).replace("2024-02-02", second)


SAVED = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "spaces": (CLEAN.replace(",\n", ",NA\n").replace(",", "   "), {"separator": "space"}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "quoted": (each_line(lambda line: '"' + line.replace(",", '","') + '"'), {}),
    "Windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,,\n"), {}),
    "a comma after each row": (each_line(lambda line: line + ","), {}),
    "numbered rows": (each_line(lambda s: ("," if s[0] == "d" else f"{len(s)},") + s), {}),
    "title": ("Gauges, 2024\n\n" + CLEAN, {"skip_rows": 1}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "marker": (CLEAN.replace(",\n", ",-9999.0\n"), {"missing": -9999}),
    "Campbell's NAN": (CLEAN.replace(",\n", ',"NAN"\n'), {}),
    "a title over two lines": (CLEAN.replace("obs", '"obs\n(K)"'), {}),
    "commas in a title": (CLEAN.replace(",", ";").replace("obs", "obs (K, dry, 2 m)"), {}),
    "WRF's times": (dated("2024-01-13_00:00:00", "2024-02-02_00:00:00"), {}),
    "a named zone": (
        dated("2024-01-13 01:00 CET", "2024-02-02 01:00 CET"),
        {"date_format": "%Y-%m-%d %H:%M %Z", "time_zone": "Europe/Berlin"},
    ),
    "old Mac": (CLEAN.replace("\n", "\r"), {}),
    "no last line break": (CLEAN.rstrip(), {}),
    "a comma after the header": (CLEAN.replace("m2", "m2,"), {}),
    "commas after the rows": (CLEAN.replace("5\n", "5,,\n"), {}),
    "full blank rows": (CLEAN.replace("\n", "\n,, ,,,,\n"), {}),
    "remarks over two lines": (
        each_line(lambda line: f'{line},"a, b\nc"' if line[0] == "2" else line + ",note"),
        {},
    ),
    "seconds since 1970": (dated("1705104000", "1706832000"), {}),
    "twelve-hour clock": (dated("1/13/2024 12:00 AM", "2/2/2024 12:00 AM"), {}),
    "end of the day": (dated("2024-01-12 24:00", "2024-02-01T24:00:00"), {}),
    "end of the day, day first": (
        dated("12.01.2024 24:00", "01.02.2024 24:00"),
        {"date_format": "%d.%m.%Y %H:%M"},
    ),
    "true minus": (CLEAN.replace(",-", ",−"), {}),
    "digits": (dated("20240113", "20240202"), {}),
    "digits as floats": (dated("20240113.0", "20240202.0"), {}),
    "digits with hours": (dated("2024011300", "2024020200"), {}),
    "day first": (dated("13.01.2024", "02.02.2024"), {}),
    "month first": (dated("1/13/2024", "2/2/2024"), {}),
    "month's name": (dated("13 Jan 2024", "2 Feb 2024"), {}),
    "offsets": (dated("2024-01-13T01:00+01:00", "2024-02-02T00:00Z"), {}),
    "local time": (dated("2024-01-13 01:00", "2024-02-02 01:00"), {"time_zone": "Europe/Berlin"}),
    "short years": (dated("13/01/24", "02/02/24"), {"date_format": "%d/%m/%y"}),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same(opened, form):
    text, options = SAVED[form]
    assert_clean(opened(text, **options))


def test_compressed(opened):
    assert_clean(opened(gzip.compress(CLEAN.encode()), "t.csv.gz"))


REFUSED = {
    "line 1, 'Gauges', is no header.*skip_rows": "Gauges\n" + CLEAN,
    "line 2 has more cells.*skip_rows": "Gauges, 2024\n" + CLEAN,
    "no column says when or where.*'Datum'.*'time'": "Datum,v\n2024-01-01,1\n2024-01-02,2\n",
    "line 4 has more cells": CLEAN.replace("1204.5", "1,204.5"),
    "line 2 has more cells than": CLEAN.replace("3.5,", "3,5,"),
    "line 2 has '52,5' in 'lat'.*decimal": CLEAN.replace(",", ";").replace(".", ","),
    "line 5 has 'trace' in 'obs'.*missing": CLEAN.replace("\n2024-02", "\n\n2024-02").replace(
        "1204.5", "trace"
    ),
    "line 2 has '3.5 mm' in 'v'": "date,v\n2024-01-01,3.5 mm\n",
    "'01/03/2024'.*day or the month.*date_format": dated("01/03/2024", "02/03/2024"),
    "'45304'.*not plainly a date.*save the column as dates": dated("45304", "45324"),
    "'13/01/24'.*not plainly a date": dated("13/01/24", "02/02/24"),
    "line 4 has '2024-02-30'.*no date like": dated("2024-01-13", "2024-02-30"),
    "line 4 has '2024022'": dated("20240113", "2024022"),
    "every time a zone, or none": dated("2024-01-13T01:00+01:00", "2024-02-02T00:00"),
    "are in CET.*time_zone": CLEAN.replace("date", "date (CET)"),
    "line 5 has 'Total'": CLEAN + "Total,,,,9,9,9\n",
    "line 4 has no time": CLEAN.replace("2024-02-02", ""),
    "line 3 has no label in 'station'": CLEAN.replace("NA", ""),
    "lines 2 and 4 have the same 'date' and 'station'": dated("2024-01-13", "2024-01-13"),
    "same 'date'.*'dims': 'what'": "date,what,v\n2024-01-01,a,1\n2024-01-01,b,2\n",
    "lines 3 and 4 have the same 'date';": "id,date,v\n1,20240101,1\n2,20240102,1\n3,20240102,1\n",
    "two columns called 'm1'": CLEAN.replace("m2", "m1"),
    "not in the encoding utf-8.*cp1252": CLEAN.replace("NA", "Köln").encode("cp1252"),
    "quotation mark that is never closed": CLEAN.replace("NA", '"NA'),
    "no rows": "date,v\n",
    "no column holds numbers": "date,v\n2024-01-01,a\n",
    "could be the init time or the valid time.*'start': 'date'": "date,lead,v\n2024-01-01,6h,1\n",
    "without a unit of time.*lead_units": "start,lead_day,v\n2024-01-01,1,1\n",
    "'start_time' and 'end_time' could each be": "start_time,end_time,v\n2024-01-01,2024-01-02,1\n",
    "'date' and 'target_date' could each be": "date,target_date,v\n20240101,20240102,1\n",
    "'date' and 'hour' give different times": "date,hour,v\n2024-01-01T06:00,7,1\n",
    "'152.5' in 'lat', which is no latitude": CLEAN.replace("52.5", "152.5"),
    "line 2 has '1 218.5'.*no plain number": "date,v\n2024-01-01,1\xa0218.5\n",
    "line 3 has fewer cells": CLEAN.replace("-1.5,0.5,", "0.5,"),
    "line 4 has fewer cells": CLEAN[:-8],
    "line 5 has fewer cells": 'date,note,v\n20240101,"a\nb",1\n\n20240102,"c,d"\n',
    "line 2 holds NUL": CLEAN.replace("2.25", "2\00025"),
    "line 1 holds NUL.*utf-16-le": CLEAN.encode("utf-16-le"),
    "line 3 has a quotation mark.*ditto": 'date,v,note\n20240101,1,\n20240102,2,"\n20240103,3,"\n',
    "line 2 has a quotation mark.*ditto": 'date,note,v\n20240102,",2\n20240103,",3\n',
    "'99' in 'hour', which is no time of day": "year,month,day,hour,v\n2024,1,2,99,1\n",
    "'2430' in 'hour'": "date,hour,v\n2024-01-02,2430,1\n",
    "'101' in 'day'.*from 1 to 31": "year,month,day,v\n2024,1,101,1\n",
    "'75' in 'minute'": "date,hour,minute,v\n2024-01-02,6,75,1\n",
    "line 3 has '202401016'": "date,v\n1705104000,1\n202401016,2\n",
    "'-105' in 'lon', though that is in degrees_west": "lat,lon (degrees_west),v\n5,-105,1\n",
    "line 3 has 'K' in 'unit'": "station,t,td,unit\na,1,0,degC\nb,274,273,K\n",
    "line 3 has 'K' in 't_units'": "station,t,rain,t_units\na,1,0,degC\nb,274,3,K\n",
    "line 3 has '〃' in 'site', a ditto": "date,site,v\n20240101,a,1\n20240102,〃,2\n",
    "'v' in different units, degC and K": "date,v (K),units\n20240101,1,degC\n",
    "'lat' is in ddmm; convert": "site,lat (ddmm),v\na,45.30,1\n",
    "line 2 has a 'valid_time' that is not 'start' plus the lead time": (
        "start,lead,valid_time,v\n2024-01-01,6h,2024-01-01T12,1\n"
    ),
    "line 2 has no time in 'year' and 'doy'": "year,doy,v\n2023,366,1\n",
    "a column 'hour', but none for the day": "year,month,hour,v\n2024,1,6,1\n",
    "'hour' could hold the rows' times": "init_time,fhr,hour,v\n2024-01-01 00:00,6,6,1\n",
    "'daily' in 'window', which is no window such as 6h": "date,window,v\n20240101,daily,1\n",
    "'soon' in 'lead', which is no lead such as 6h": "start,lead,v\n20240101,soon,1\n",
    "in months need a column of init times": "valid_time,lead_months,v\n20240101,1,1\n",
    "line 2 has 'UTC'.*If that line gives units": "time,v\nUTC,mm\n2024-01-01,1\n",
    "line 2 has no time.*If that line gives units": "time,v\n,mm\n2024-01-01,1\n",
    "no header": "\n,,\n",
    "line 2 has -99 in 'v'": "date,v\n20240101,-99\n20240102,1\n",
    "members are both": "date,member,m1,m2\n2024-01-01,0,1,2\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_malformed_or_ambiguous_is_refused(opened, cause):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{cause}"):
        opened(REFUSED[cause])


def test_damage_far_into_a_table_is_named(opened):
    rows = "station,v\n" + "".join(f"{number},1\n" for number in range(50_000))
    with pytest.raises(ValueError, match="not in the encoding"):
        opened(rows.encode() + b"K\xf6ln,1\n")
    with pytest.raises(OSError, match=r"t\.csv\.gz.*truncated"):
        opened(gzip.compress(rows.encode())[:-100], "t.csv.gz")


def test_commands_are_advised_their_flags(opened):
    with advising_flags(), pytest.raises(ValueError, match="--table lead_units=hours"):
        opened("start,lead,v\n2024-01-01,6,1\n")


def test_a_bad_cell_blocks_only_its_own_column(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace("2.25", "oops"))
    data = fq.open_forecast(tmp_path / "t.csv")
    assert float(data.obs.max()) == 1204.5
    with pytest.raises(ValueError, match="line 2 has 'oops' in 'm1'"):
        data.m.load()


DAY = "2024-01-02"
SIX = {"time": dates("2024-01-02T06")}
ONE = {"v": [1]}
CURES = [
    (
        f"date,v\n{DAY},-999\n",
        r"line 2 has -999 in 'v'.*'missing': -999",
        {"missing": -999},
        {"v": [NAN]},
    ),
    (f"date,v\n{DAY},-999\n", "'missing': 'none'", {"missing": "none"}, {"v": [-999]}),
    (f"date,v (K)\n{DAY},-32768\n", "'missing': -32768", {"missing": -32768}, {"v": [NAN]}),
    ("site,v\na,M\nb,1\n", "'missing': 'M'", {"missing": "M"}, {"v": [NAN, 1]}),
    (f"date;v\n{DAY};1,5\n", "'decimal': ','", {"decimal": ","}, {"v": [1.5]}),
    (f"Rain\ndate,v\n{DAY},1\n", "'skip_rows': 1", {"skip_rows": 1}, ONE),
    (f"date v\n{DAY} 1\n", "option separator", {"separator": "space"}, ONE),
    (f"date,v\n{DAY},1\n".encode("utf-16-le"), "'utf-16-le'", {"encoding": "utf-16-le"}, ONE),
    ("site,v\nKöln,1\n".encode("cp1252"), "'cp1252'", {"encoding": "cp1252"}, {"site": ["Köln"]}),
    ("time,v\n02/01/2024,1\n", "'%d/%m/%Y'", {"date_format": "%d/%m/%Y"}, {"time": dates(DAY)}),
    (
        "time,v\n1704110400,1\n",
        "a date or seconds.*'%s'",
        {"date_format": "%s"},
        {"time": dates("2024-01-01T12")},
    ),
    (f"date,Zeit,v\n{DAY},06:00,1\n", "'date,Zeit'", {"time": "date,Zeit"}, SIX),
    (f"date,dawn,v\n{DAY},06:00,1\n", "or without", {"time": "date"}, {"date": dates(DAY)}),
    (f"Tag,time,v\n{DAY},06:00,1\n", "'DATE,time'", {"time": "Tag,time"}, SIX),
    (f"date,time_cet,v\n{DAY},7:00,1\n", "CET.*'time_zone'", {"time_zone": "Europe/Berlin"}, SIX),
    (f"time,hour,v\n{DAY}T06,7,1\n", "'time': 'time'", {"time": "time"}, SIX),
    (f"date,end,v\n2024-01-01,{DAY},1\n", "'time': 'end'", {"time": "end"}, {"end": dates(DAY)}),
    (
        f"date,lead,v\n{DAY},6h,1\n",
        "'start': 'date'",
        {"start": "date"},
        {"lead": np.array([6], "m8[h]")},
    ),
    (
        f"start,lead,v\n{DAY},6,1\n",
        "'hours'",
        {"lead_units": "hours"},
        {"lead": np.array([6], "m8[h]")},
    ),
    (f"date,k,v\n{DAY},a,1\n{DAY},b,2\n", "'dims': 'k'", {"dims": "k"}, {"v": [[1, 2]]}),
    (f"date,member,m1,m2\n{DAY},0,1,2\n", "'m1,m2'", {"variables": "m1,m2"}, {"m2": [[2]]}),
    (
        f"date,obs_time,v\n{DAY},{DAY}T06,1\n",
        "could each be a row's time.*'time': 'date'",
        {"time": "obs_time"},
        {"obs_time": SIX["time"]},
    ),
    ("date,obs_hour,v\n20240102,6,1\n", "'date,obs_hour'", {"time": "date,obs_hour"}, SIX),
    ("date,hour,min,v\n20240102,6,0,1\n", "'date,hour,min'", {"time": "date,hour,min"}, SIX),
    (
        "init_date,cycle,fhr,v\n20240102,6,3,1\n",
        "'start': 'init_date,cycle'",
        {"start": "init_date,cycle"},
        {"start": SIX["time"]},
    ),
    (
        "date,hour,lead,v\n20240102,6,3h,1\n",
        "'start': 'date,hour'",
        {"start": "date,hour"},
        {"start": SIX["time"]},
    ),
    (f"time,utc_offset,v\n{DAY}T07,1,1\n", "UTC.01:00", {"time_zone": "UTC+01:00"}, SIX),
    (f"time,tz,v\n{DAY}T07,+01:00,1\n", "UTC.01:00", {"time_zone": "UTC+01:00"}, SIX),
    ("time_akst,v\n2024-01-01T21,1\n", "AKST", {"time_zone": "America/Anchorage"}, ONE),
    ("site,lat,v\na,-999,1\nb,5,2\n", "'missing': '-999'", {"missing": -999}, {"lat": [NAN, 5]}),
]


@pytest.mark.parametrize(("text", "error", "cure", "expected"), CURES)
def test_each_cure_works(opened, text, error, cure, expected):
    with pytest.raises(ValueError, match=error):
        opened(text)
    found = opened(text, **cure)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values)


def test_9999_among_larger_values_is_one_of_them(opened):
    assert opened("site,z\na,9990\nb,9999\nc,10020\n").z.values.tolist() == [9990, 9999, 10020]
    with pytest.raises(ValueError, match="line 3 has 9999"):
        opened("site,z\na,10\nb,9999\n")


def test_rows_are_whole_and_counted_across_blocks(opened, monkeypatch):
    text = "site,note,v,w\n" + "".join(f'{n},"a\r\n{n}x",{n},0\r\n\r\n' for n in range(9))
    for size in (1, 7, 30):
        monkeypatch.setattr(parsing, "_BLOCK_CHARACTERS", size)
        assert opened(text, f"{size}.csv").v.values.tolist() == list(range(9))
        with pytest.raises(ValueError, match="line 29 has 'x'"):
            opened(text + "9,,x,0\n", f"{size}b.csv")


def test_a_table_in_use_is_parsed_once_unless_it_has_changed(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text(CLEAN)
    first = fq.open_forecast(path, table={"members": "m2,m1"})
    with monkeypatch.context() as patch:
        patch.delattr(pd, "read_csv")
        assert_clean(fq.open_forecast(path))
    path.write_text(CLEAN.replace("3.5", "3.75"))
    assert (fq.open_forecast(path).obs[0, 0], first.obs[0, 0]) == (3.75, 3.5)


def test_labels_that_make_too_many_points_are_refused(opened):
    times = np.datetime64("2024-01-01T00:00") + np.arange(8000)
    rows = "".join(f"{time},ship{n},{n / 100},1\n" for n, time in enumerate(times))
    with pytest.raises(ValueError, match=r"8,000 rows make 64,000,000 points.*limit is 50,000,000"):
        opened("time,station,lat,v\n" + rows)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("year,month,day,hour", ["2024,1,2,0600"], ["06:00"]),
        ("year,month,day,hour,minute", ["2024,1,2,6.0,30"], ["06:30"]),
        (
            "date,hour",
            ["20240102,15", "20240102,100", "20240101,2400"],
            ["00:00", "00:15", "01:00"],
        ),
        ("date,time", ["20240102,3000", "20240102,120000"], ["00:30", "12:00"]),
        ("date,time_utc", ["2024-01-02,06:00"], ["06:00"]),
        ("Date,Time local,Time UTC", ["2024-01-02,07:00,06:00"], ["06:00"]),
        ("date,hour,minute", ["2024-01-02,6,30"], ["06:30"]),
        ("date,time,minute", ["2024-01-02,06:30,30"], ["06:30"]),
        ("time,minute", ["2024-01-02T06,30"], ["06:30"]),
        ("year,month,day,minute", ["2024,1,2,6"], ["00:06"]),
        ("date,hhmm", ["2024-01-02,630"], ["06:30"]),
        ("date,time", ["20240102,12:10 AM", "20240102,12:00 pm"], ["00:10", "12:00"]),
        ("time", ["2024-01-02 6:30:00 PM"], ["18:30"]),
        ("time", ["Jan 2 2024 6PM"], ["18:00"]),
        ("time", ["2024-01-02T00:24", "2024-01-01T24:00"], ["00:00", "00:24"]),
        ("YEAR,MO,DY,HR", ["2024,1,2,6"], ["06:00"]),
        ("yyyy,mm,dd,hh", ["2024,01,02,06"], ["06:00"]),
        ("year,month,day,hour,mm,dd", ["2024,1,2,6,0.5,270"], ["06:00"]),
        ("year,doy,hour", ["2024,2,6"], ["06:00"]),
        ("year,month,day,doy", ["2024,1,2,2"], ["00:00"]),
        ("Date/Time,Year,Month,Day", ["2024-01-02,2024,1,2"], ["00:00"]),
        ("date,hour,min,max", ["2024-01-02,6,3,9"], ["06:00"]),
        ("date,update", ["2024-01-02,1"], ["00:00"]),
        ("unixtime", ["1704175200.0"], ["06:00"]),
    ],
)
def test_times_of_day(opened, header, cells, expected):
    found = opened(f"{header},v\n" + "".join(f"{each},1\n" for each in cells)).v
    np.testing.assert_array_equal(found[found.dims[0]], dates(*(f"{DAY}T{t}" for t in expected)))


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("Jahr,Monat", "2024,3", "2024-03-01"),
        ("Jahr,Monat,Tag,Stunde", "2024,3,5,6", "2024-03-05T06"),
        ("day,month,year,hour", "5,3,2024,6", "2024-03-05T06"),
        ("#YY,MM,DD,hh,mm", "2024,03,05,06,50", "2024-03-05T06:50"),
        ("year,month,day,time", "2024,3,5,06:50", "2024-03-05T06:50"),
        ("year,doy,hhmm", "2024,65,650", "2024-03-05T06:50"),
    ],
)
def test_the_parts_of_a_time_under_any_names(opened, columns, cells, expected):
    assert opened(f"{columns},v\n{cells},1\n", time=columns).time == dates(expected)


def test_an_offset_in_a_title_and_a_time_that_the_clocks_repeat(opened):
    text = "Time GMT+01:00,v\n2024-10-27 02:00,1\n"
    column = {"time": "Time GMT+01:00"}
    with pytest.raises(ValueError, match=r"are in GMT\+01:00"):
        opened(text, **column)
    with pytest.raises(ValueError, match=r"line 2 .* skip or repeat.*UTC\+01:00"):
        opened(text, **column, time_zone="Europe/Berlin")
    assert opened(text, **column, time_zone="UTC+01:00")[column["time"]] == dates("2024-10-27T01")


def test_a_valid_date_gets_its_hour_from_the_lead_time(opened):
    found = opened("start,lead,valid_date,v\n2024-01-01,30h,2024-01-02,1\n")
    assert found.valid_date == SIX["time"]


def test_truth_values_are_numbers_beside_gaps_too(opened):
    found = opened("site,wet\na,TRUE\nb,\nc,FALSE\n").wet
    np.testing.assert_array_equal(found, [1, NAN, 0])


@pytest.mark.parametrize(
    ("assume", "expected"),
    [
        ({"obs.missing": -999}, NAN),
        ({"obs.missing": [-1, -999]}, NAN),
        ({"obs.missing": "none"}, -999),
        ({"obs.units": "K"}, NAN),
    ],
)
def test_an_assumption_about_one_variable_leaves_the_others_in_doubt(tmp_path, assume, expected):
    (tmp_path / "t.csv").write_text("site,obs,v\na,-999,-999\nb,1,1\n")
    found = fq.open_forecast(tmp_path / "t.csv", assume=assume)
    np.testing.assert_array_equal(found.obs, [expected, 1])
    with pytest.raises(ValueError, match="-999 in 'v'"):
        found.v.load()


def test_positions_in_other_units(opened):
    assert opened("site,lon (decimal degrees west),v\na,105,1\n").lon == 255
    found = opened("site,lat (degrees_south),lon (degrees_west),v\na,30,105,1\n")
    assert (found.lat.item(), found.lon.item()) == (-30, 255)
    text = "site,lat,lon,v\na,-1.5,0,1\nb,1.5,6,2\n"
    with pytest.raises(ValueError, match=r"lat \(radians\)"):
        opened(text)
    found = opened(text.replace("lat,lon", "lat (radians),lon (radians)"))
    np.testing.assert_allclose(found.lon, np.degrees([0, 6]))


@pytest.mark.parametrize(
    ("column", "name"), [("member", "measured"), ("quantile", "measured"), ("model", "obs")]
)
def test_a_long_table_holds_a_repeated_column_once(opened, column, name):
    rows = [f"2024-01-0{day},{k},{day + k},0,{day}" for day in (1, 2) for k in (0.1, 0.5, 0.9)]
    text = "\n".join([f"date,{column},fc,dry,{name}", *rows])
    with pytest.raises(ValueError, match=r"line 7 has 'M'.*'missing': 'M'"):
        opened(text[:-1] + "M")
    for data in (opened(text), opened(text[:-1] + "M", missing="M")):
        assert data.fc.dims == data.dry.dims == ("date", column)
        assert data[name].values.tolist() == [1, 2]
    assert opened(text[:-1] + "7")[name].dims == ("date", column)


def test_a_gap_is_not_filled_from_another_model_or_basin(opened):
    rows = ["20240101,A,1,5", "20240101,B,2,5", "20240102,A,3,6", "20240102,B,4,6"]
    for column, name, dims in (("basin", "obs", "basin"), ("model", "spread", None)):
        text = "\n".join([f"date,{column},fc,{name}", *rows])
        assert opened(text, dims=dims)[name].values.tolist() == [5, 6]
        np.testing.assert_array_equal(opened(text[:-1], dims=dims)[name], [[5, 5], [6, NAN]])


def test_a_column_keeps_its_times_places_and_levels_though_it_is_constant(opened):
    rows = [f"2024-01-0{d},{s},{z},{d + z},0" for d in (1, 2) for s in "ab" for z in (500, 850)]
    found = opened("\n".join(["date,station,level,fc,obs", *rows]))
    assert found.obs.dims == found.fc.dims == ("date", "station", "level")


def test_classes_of_rows_are_kept_and_remarks_are_not(opened):
    rows = [
        f"2024-01-{d},{s},{'xy'[d > 15 and s == 'a']},n{d}{s}.,1"
        for d in range(10, 20)
        for s in "ab"
    ]
    found = opened("\n".join(["date,station,type,note,v", *rows]).replace(",n1", ",note "))
    assert "note" not in found.variables
    assert found.type.sel(date="2024-01-19").values.tolist() == ["y", "x"]


def test_identifiers_that_a_spreadsheet_took_for_numbers_still_match(opened):
    forecast = opened("station,m1,m2\n00433,1,1\n01048,2,2\n", "f.csv").m
    obs = opened("station,v\n1048,2\n433,1\n").v
    assert fq.score(fq.Samples(forecast), obs).values.tolist() == [0, 0]
    assert opened("station,v\n433.0,1\n", "floats.csv").station == "433"
    assert opened("date,site,v\n20240101,Köln,1\n20240102,Ko\u0308ln,1\n").site.size == 1
    apart = opened("station,v\n433,9\n00433,1\n01048,2\n", "both.csv").v
    assert fq.score(fq.Samples(forecast), apart).values.tolist() == [0, 0]


@pytest.mark.parametrize("spelt", ["Bad\xa0Tölz", "Bad\u202fTölz", "Bad To\u0308lz", "Bad Tölz "])
def test_names_that_look_the_same_are_one_station(opened, spelt):
    table = opened(f"date,site,v\n20240101,Bad Tölz,1\n20240102,{spelt},2\n")
    assert table.site.values.tolist() == ["Bad Tölz"]
    assert select(table, [f"site={spelt}"]).v.size == 2
    forecast = xr.DataArray([[1.0], [5.0]], {"site": [spelt, "Ulm"]}, ("site", "member"))
    obs = xr.DataArray([7.0, 2.0], {"site": ["Ulm", "Bad Tölz"]})
    assert fq.score(fq.Samples(forecast, fair=False), obs).values.tolist() == [1, 2]
    both = xr.DataArray([7.0, 2.0, 4.0], {"site": ["Ulm", "Bad Tölz", spelt]})
    assert fq.score(fq.Samples(forecast, fair=False), both).values.tolist() == [3, 2]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i1", "bool"])
def test_numbers_are_written_as_pandas_writes_them(tmp_path, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000) * 10.0 ** rng.integers(-7, 18, 4000)
    if dtype[0] == "f":
        values = np.r_[values, values.round(2), 10.0 ** np.r_[-9:20], 0, -0.0, NAN, np.inf, -np.inf]
    values = values.astype(dtype if dtype[0] == "f" else "i8").astype(dtype)
    data = xr.Dataset({"v": ("x", values)}, {"x": np.arange(values.size)})
    write_table(data, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == data.to_dataframe().to_csv()


def test_a_line_break_in_a_label_stays_in_its_cell(tmp_path):
    names = ["a\r=1+1", "b\nc", "\r=2"]
    write_table(xr.Dataset({"v": ("station", [1, 2, 3])}, {"station": names}), tmp_path / "o.csv")
    with (tmp_path / "o.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [[names[0], "1"], [names[1], "2"], ["'\r=2", "3"]]
    assert fq.open_forecast(tmp_path / "o.csv").station.values.tolist() == names


def test_the_dates_that_a_fit_has_seen_are_written_and_read_back(tmp_path):
    runs = {"fitted_cases": "2024-01-01T00:00:00/2024-01-02T00:00:00"}
    coords = {"time": pd.date_range("2024", periods=3), "station": ["a", "b"]}
    write_table(
        xr.DataArray(np.ones((3, 2)), coords, attrs=runs).to_dataset(name="v"), tmp_path / "o.csv"
    )
    found = fq.open_forecast(tmp_path / "o.csv")
    assert (found.v.attrs, set(found.variables)) == (runs, {"v", *coords})


@pytest.mark.parametrize(
    ("header", "members", "expected"),
    [
        ("P2,P1,CTR", None, {"P": [2, 1], "CTR": 3}),
        ("t2m_member_0,t2m_member_1,obs", None, {"t2m": [1, 2], "obs": 3}),
        ("member_1,member_2,member_3", None, {"forecast": [1, 2, 3]}),
        ("day1,day2,day3", None, {"day1": 1, "day2": 2, "day3": 3}),
        ("p10,p50,p90", None, {"p10": 1, "p50": 2, "p90": 3}),
        ("P1,P2,CTR", "CTR,P*", {"forecast": [3, 1, 2]}),
        ("GFS,JMA,obs", "t=GFS:JMA", {"t": [1, 2], "obs": 3}),
        ("u_1,u_2,obs", ["u_*"], {"u": [1, 2], "obs": 3}),
        ("u1,u2,v1", ["u=u*", "v=v*"], {"u": [1, 2], "v": [3, NAN]}),
    ],
)
def test_members_in_columns(opened, header, members, expected):
    data = opened(f"date,{header}\n2024-01-01,1,2,3\n", members=members)
    np.testing.assert_equal({name: array.values[0] for name, array in data.items()}, expected)


@pytest.mark.parametrize(("column", "member_dim"), [("member", None), ("k", "k")])
def test_members_in_a_column_share_their_observation(opened, column, member_dim):
    rows = [f"2024-01-0{day},{k},{day + 2 * k},{day}" for day in (2, 1) for k in (1, 0)]
    data = opened("\n".join([f"time,{column},fc,obs", *rows]), member_dim=member_dim)
    assert data.fc.values.tolist() == [[1, 3], [2, 4]]
    assert data.obs.values.tolist() == [1, 2]
    assert fq.score(fq.Samples(data.fc, fair=False), data.obs).values.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("start,lead", "2024-01-01,30h", {}),
        ("init_time,lead_hours", "2024010100,30", {}),
        ("start,fhr", "2024-01-01,30", {}),
        ("start,lead (days)", "2024-01-01,1.25", {}),
        ("start,step", "2024-01-01,1 days 06:00:00", {}),
        ("start,step", "2024-01-01,P1DT6H", {}),
        ("start,lead", "2024-01-01,30", {"lead_units": "hours"}),
        ("start,time", "2024-01-01,2024-01-02 06:00", {}),
        ("time,step,valid_time", "2024-01-01,30,2024-01-02 06:00", {}),
        ("valid_time,lead", "2024-01-02 06:00,30h", {}),
        ("date,lead", "2024-01-02 06:00,30h", {"time": "date"}),
        ("date,lead", "2024-01-01,30h", {"start": "date"}),
        ("init_time,valid_time,hour", "2024-01-01,2024-01-02T06,6", {}),
        ("issued", "2024-01-01", {"start": "issued", "lead": "30h"}),
        ("date,hour", "2024-01-02,6", {}),
        ("time,hour", "2024-01-02T06:00,6", {}),
        ("init_date,init_hour,lead", "2024-01-01,12,18h", {}),
        ("init_date,init_time,valid_date,valid_time", "2024-01-01,12:00,2024-01-02,06:00", {}),
        ("date,target", "2024-01-01,2024-01-02T06", {"time": "target"}),
        ("time", "1/2/2024 6:00 AM", {"date_format": "%m/%d/%Y %I:%M %p"}),
        ("Date,Time", "2024-01-02,06:00", {}),
        ("year,month,day,hour", "2024,1,2,6", {}),
        ("Tag,Stunde", "2024-01-02,0600", {"time": "Tag,Stunde"}),
    ],
)
def test_a_forecast_meets_the_observation_at_its_valid_time(opened, header, cells, options):
    forecast = opened(f"{header},m1,m2\n{cells},30,30\n", **options).m
    times = np.datetime64("2024-01-01", "ns") + np.arange(72).astype("m8[h]")
    hours = xr.DataArray(np.arange(72.0), {"time": times})
    assert fq.score(fq.Samples(forecast), hours).values.ravel().tolist() == [0]


def test_positions_make_a_grid_or_a_list_of_sites(opened):
    rows = ["time,lat,lon,v", *(f"2024-01-01,{y},{x},{y + x}" for y in (20, 10) for x in (1, 2))]
    assert opened("\n".join(rows)).v.values.tolist() == [[[11, 12], [21, 22]]]
    sites = opened("\n".join(rows[:-1])).v
    assert sites.dims == ("time", "site")
    np.testing.assert_array_equal(sites[0], sites.lat + sites.lon)


def test_a_ship_keeps_each_position_that_it_had(opened):
    data = opened(CLEAN.replace("52.5,13.25,1204", "53.5,13.25,1204"))
    np.testing.assert_array_equal(data.lat, [[52.5, 51], [53.5, NAN]])
    assert data.lon.dims == ("station",)


def test_a_column_is_a_dimension_only_if_it_tells_rows_apart(opened):
    text = "id,date,level,pressure,t\n1,2024-01-01,500,1001,1\n2,2024-01-02,{},1002,2\n"
    gauge = opened(text.format(501))
    assert {name: array.dims for name, array in gauge.items()} == dict.fromkeys(
        ("level", "pressure", "t"), ("date",)
    )
    assert opened(text.format(500)).t.level == 500
    levels = opened("date,level,pressure,t\n2024-01-01,850,1001,1\n2024-01-01,500,1002,2\n")
    assert levels.t.sel(level=[500, 850]).values.tolist() == [[2, 1]]


def test_a_column_can_be_declared_a_variable(opened):
    data = opened("date,gauge\n2024-01-01,1.5\n", variables="gauge")
    assert data.gauge.values.tolist() == [1.5]


@pytest.mark.parametrize("first", ["12:00 AM", "1:00 AM", "12:00 PM", "01:00 PM"])
def test_a_twelve_hour_clock(opened, first):
    data = opened(f"time,v\n1/13/2024 {first},1\n1/14/2024 12:00 AM,2\n1/14/2024 3:00 PM,3\n")
    hour = {"12:00 AM": 0, "1:00 AM": 1, "12:00 PM": 12, "01:00 PM": 13}[first]
    assert data.time.dt.hour.values.tolist() == [hour, 0, 15]


def test_units_and_windows_are_held_against_the_forecast(opened):
    obs = opened("date,rain (mm)\n2024-01-01,2\n", window="6h").rain
    same = opened("date,window,m1,m2\n2024-01-01,sum over 6h,2,2\n", units="mm").m
    assert fq.score(fq.Samples(same), obs).values.tolist() == [0]
    with pytest.raises(ValueError, match=r"12h.*6h|6h.*12h"):
        fq.score(fq.Samples(opened("date,window,m1,m2\n2024-01-01,12h,2,2\n").m), obs)
    with pytest.raises(ValueError, match=r"'m'.*'mm'"):
        fq.score(fq.Samples(opened("date,unit,m1,m2\n2024-01-01,m,2,2\n").m), obs)


def test_daily_tables_whose_stations_come_and_go(tmp_path):
    header, *rows = CLEAN.splitlines()
    (tmp_path / "1.csv").write_text("\n".join([header, *rows[:2]]))
    (tmp_path / "2.csv").write_text("\n".join([header, rows[2]]))
    with pytest.warns(UserWarning, match="leave out 1"):
        assert_clean(fq.open_forecast(tmp_path / "*.csv").load())


def test_a_table_beyond_the_memory_bound_reads_any_slice(tmp_path, monkeypatch):
    monkeypatch.setattr("fastuq._io.tables.table._MEMORY_BYTES", 500)
    monkeypatch.setattr(parsing, "_BLOCK_CHARACTERS", 300)
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2024", periods=9), "site": list("abcde"), "member": [0, 1]}
    whole = xr.DataArray(rng.integers(0, 99, (9, 5, 2)) / 4, coords, name="v")
    rows = whole.to_dataframe().sample(frac=1, random_state=0)
    rows.to_csv(tmp_path / "t.csv")
    found = fq.open_forecast(tmp_path / "t.csv", chunks=None).v.sel(site=list("abcde"))
    for each in (found, pickle.loads(pickle.dumps(found)), copy.deepcopy(found)):
        for key in ({}, {"time": [7, 0, 0], "member": 1}, {"site": 3, "time": slice(8, 2, -2)}):
            np.testing.assert_array_equal(each.isel(key), whole.isel(key))


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["tim=date"], "no table option 'tim'"),
        (["date"], "KEY=VALUE"),
        (["station=a", "station=b"], "given 2 times"),
        (["skip-rows=-1"], "number of lines"),
        (["separator=;;"], "one plain character"),
        (["encoding=klingon"], "no encoding"),
        (["time=Datum"], "names the column 'Datum'.*'date'"),
        (["members=x*"], r"names the column 'x\*'"),
        (["time=date", "station=date"], "two meanings"),
        (["units=rain=mm"], "names 'rain'"),
        (["window=6"], "neither a column nor a window"),
        (["lead=6"], "lead names no column"),
        (["date_format=%Q"], "date_format '%Q' is wrong"),
        (["time_zone=Mars"], "zone 'Mars'"),
    ],
)
def test_wrong_options(opened, flags, problem):
    with pytest.raises(ValueError, match=problem):
        opened(CLEAN, **parse_table_options(flags))


def test_what_is_written_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "_SLAB_CELLS", 40)
    names = ["007", "Washington, DC", 'the "old" one', "=1+1", "'=x", "Köln"]
    coords = {
        "time": dates("2024-01-01", "2024-01-01T12"),
        "step": np.array([90, 360], "m8[m]").astype("m8[ns]"),
        "station": names,
        "model": ["a", "b"],
        "lat": ("station", np.arange(6.0) - 3),
    }
    values = np.arange(48, dtype="f4").reshape(2, 2, 6, 2) / 8 - 1
    values[1, 1, 1, 1] = NAN
    data = xr.Dataset({"crps": (list(coords)[:4], values)}, coords)
    write_table(data, tmp_path / "out.csv")
    found = fq.open_forecast(tmp_path / "out.csv").load()
    xr.testing.assert_equal(found.drop_vars("valid_time"), data)
    np.testing.assert_array_equal(found.valid_time, data.time + data.step)


def test_roles_that_only_attributes_gave_survive_writing(tmp_path):
    coords = {
        "S": ("S", dates("2024-01-01", "2024-02-01"), {"standard_name": "forecast_reference_time"}),
        "L": ("L", [1, 2], {"standard_name": "forecast_period", "units": "months"}),
        "Y": ("Y", [5.0], {"units": "degrees_north"}),
    }
    data = xr.Dataset({"v": (("S", "L", "Y"), [[[1.0], [2]], [[3], [4]]])}, coords)
    write_table(data, tmp_path / "out.csv")
    found = fq.open_forecast(tmp_path / "out.csv").load()
    assert found.v.sel(start="2024-02-01", lead=1) == 3
    assert found.valid_time.dt.month.values.tolist() == [[2, 3], [3, 4]]
    assert found.latitude == 5


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "plain"]
    data = xr.Dataset({"=v": ("station", np.full(6, -1.5))}, {"station": names})
    write_table(data, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["station", "'=v"]
    assert rows == [*([f"'{name}", "-1.5"] for name in names[:-1]), ["plain", "-1.5"]]


@pytest.mark.parametrize(
    ("name", "options", "var", "members", "obs"),
    [
        ("Magdeburg", {}, "forc", slice("forc.1", "forc.50"), "obs"),
        ("rain", {}, "P", slice("P1", "P50"), "obs"),
        ("srft", {"members": "CMCG:UKMO"}, "forecast", slice("CMCG", "UKMO"), "observation"),
    ],
)
def test_real_station_tables(data_dir, name, options, var, members, obs):
    path = data_dir / "stations" / f"{name}.csv"
    data, rows = fq.open_forecast(path, table=options, chunks=None), pd.read_csv(path)
    found = fq.score(fq.Samples(data[var]), data[obs])
    expected = fq.score(fq.Samples(rows.loc[:, members].to_numpy(), dim=1), rows[obs].to_numpy())
    np.testing.assert_allclose(np.sort(found.values, None)[: len(rows)], np.sort(expected))


@pytest.mark.parametrize(("column", "zone"), [("tz_cd", "EST"), ("timezone", "America/New_York")])
def test_a_column_of_time_zones_is_not_passed_over(opened, column, zone):
    text = f"datetime,{column},flow\n2024-01-01 01:00,{zone},1\n2024-01-01 02:00,{zone},2\n"
    with pytest.raises(ValueError, match=f"{zone}.*time_zone"):
        opened(text)
    found = opened(text, time_zone="America/New_York").datetime
    np.testing.assert_array_equal(found, dates("2024-01-01T06", "2024-01-01T07"))
    for in_utc in (text.replace(zone, "UTC"), text.replace("datetime", "datetime (UTC)")):
        assert opened(in_utc).datetime.values[0] == np.datetime64("2024-01-01T01")


def test_rows_in_different_units(opened):
    text = "date,value,units\n2024-01-01,1,degC\n2024-01-02,35.6,degF\n"
    with pytest.raises(ValueError, match=r"line 3 has 'degF'.*earlier rows are in degC"):
        opened(text)
    assert opened(text.replace("degF", "degree_Celsius")).value.attrs["units"] == "degC"
    by_parameter = "date,what,value,units\n2024-01-01,t,1,K\n2024-01-01,p,2,Pa\n"
    assert opened(by_parameter, dims="what").sel(what="p").units == "Pa"
