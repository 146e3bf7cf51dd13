"""GRIB messages get the names, labels and windows that they state."""

import itertools
import struct

import numpy as np
import pytest
import xarray as xr

from fastuq._io.reading.dataset import open_forecast
from tests.formats.messages import (
    each_message,
    eccodes,
    is_misread_by_eccodes,
    message,
    rain,
    sections,
    written,
)


def means(data):
    return {
        name: array.mean(["latitude", "longitude"]).values.tolist() for name, array in data.items()
    }


def windows(data, name):
    return data[data[name].attrs["window"]].values.tolist()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("formats/ens_storm.grib", {"dataType": "pf"}),
        ("formats/era5-levels-members.grib", {"shortName": "t"}),
        ("formats/reduced_gg.grib", {}),
        ("formats/gefs_member_rain.grib2", {"shortName": "tp"}),
    ],
)
def test_names_labels_and_attributes_are_cfgribs(data_dir, name, keys):
    options = {"indexpath": "", "filter_by_keys": keys, "decode_timedelta": True}
    theirs = xr.open_dataarray(data_dir / name, engine="cfgrib", **options)
    ours = open_forecast(data_dir / name, var=theirs.name, chunks=None)[theirs.name]
    if keys == {"dataType": "pf"}:
        ours = ours.sel(number=theirs.number)
    ours = ours.drop_vars(ours.attrs.pop("window", []))
    if theirs.attrs["standard_name"] == "unknown":
        del theirs.attrs["standard_name"]
    xr.testing.assert_identical(ours, theirs)


@pytest.mark.parametrize("edition", [1, 2])
def test_starts_and_members_are_read_from_each_message(tmp_path, edition):
    ensemble = {"productDefinitionTemplateNumber": 1} if edition == 2 else {}
    starts = [(19991231, 1830), (20000101, 0), (20240229, 600)]
    cases = list(itertools.product([0, 7, 255 - 1], starts, [6, 300]))
    messages = [
        message(
            i, f"regular_ll_sfc_grib{edition}", **ensemble, number=n, dataDate=d, dataTime=t, step=s
        )
        for i, (n, (d, t), s) in enumerate(cases)
    ]
    (found,) = open_forecast(written(tmp_path / "f", *messages[::-1]), chunks=None).values()
    assert found.number.values.tolist() == [0, 7, 254]
    expected = np.array(["1999-12-31T18:30", "2000-01-01", "2024-02-29T06"], "M8[ns]")
    np.testing.assert_array_equal(found.time, expected)
    np.testing.assert_array_equal(found[..., 0, 0], np.arange(18).reshape(3, 3, 2))


def test_step_ranges_are_windows(tmp_path):
    spans = [(0, 3), (0, 6), (6, 9), (6, 12)]
    path = written(tmp_path / "f", *(rain(*span) for span in spans))
    assert windows(open_forecast(path), "tp") == ["sum over 3h", "sum over 6h"] * 2
    assert "window" not in open_forecast(written(tmp_path / "g", message())).t.attrs


def test_windows_that_differ_between_starts(tmp_path):
    path = written(tmp_path / "f", rain(0, 6, dataDate=20240101), rain(3, 6, dataDate=20240102))
    assert windows(open_forecast(path), "tp") == ["sum over 6h", "sum over 3h"]


def test_ecmwf_totals_in_edition_1_run_from_the_start(tmp_path):
    messages = [message(s, "regular_ll_sfc_grib1", paramId=228, step=s) for s in (6, 12)]
    data = open_forecast(written(tmp_path / "f", *messages))
    assert windows(data, "tp") == ["sum over 6h", "sum over 12h"]


def test_several_windows_that_end_together(tmp_path):
    data = open_forecast(written(tmp_path / "f", rain(0, 6), rain(6, 12), rain(0, 12)))
    assert means(data) == {"tp": [6, 6], "tp_from_start": [6, 12]}
    assert windows(data, "tp") == ["sum over 6h"] * 2
    assert windows(data, "tp_from_start") == ["sum over 6h", "sum over 12h"]
    data = open_forecast(written(tmp_path / "g", rain(0, 12), rain(6, 12), rain(11, 12)))
    assert means(data) == {"tp": 1, "tp_6h": 6, "tp_from_start": 12}


def test_ncep_repeats_its_first_bucket(tmp_path):
    for name, spans in {"f006": [(0, 6), (0, 6)], "f012": [(6, 12), (0, 12)]}.items():
        written(tmp_path / name, *(rain(*span, centre=7) for span in spans))
    assert means(open_forecast(tmp_path / "f*")) == {"tp": [6, 6], "tp_from_start": [6, 12]}


def test_a_range_in_months_is_a_calendar_month(tmp_path):
    def mean(month):
        kind = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 0}
        begin = {"dataDate": 20240101, "dataTime": 0, "indicatorOfUnitOfTimeRange": 3}
        length = {"indicatorOfUnitForTimeRange": 3, "lengthOfTimeRange": 1}
        return message(month, **kind, **begin, forecastTime=month, **length)

    data = open_forecast(written(tmp_path / "f", mean(0), mean(1), mean(2)))
    expected = np.array(["2024-01", "2024-02", "2024-03"], "M8[ns]")
    np.testing.assert_array_equal(data.valid_time, expected)
    assert windows(data, "avg_t") == [f"mean over 1 month ending +{24 * n}h" for n in (31, 29, 31)]


def test_seasonal_means_are_one_ensemble_by_month(data_dir):
    path = data_dir / "formats" / "ncep-seasonal-monthly.grib"
    found = open_forecast(path).t2m.load()
    assert found.sizes == {"number": 124, "forecastMonth": 3, "latitude": 7, "longitude": 12}
    assert found.time == np.datetime64("2021-09-01")
    for handle in each_message(path):
        number, lead, month = (
            eccodes.codes_get(handle, key) for key in ("number", "forecastMonth", "verifyingMonth")
        )
        field = found.sel(number=number, forecastMonth=lead)
        assert field.valid_time == np.datetime64(f"{month // 100}-{month % 100:02}")
        np.testing.assert_array_equal(
            field.values.ravel(), np.float32(eccodes.codes_get_values(handle))
        )


def test_unnamed_parameters_open_beside_the_others(tmp_path):
    unnamed = [message(n, parameterCategory=19, parameterNumber=n) for n in (250, 251)]
    found = means(open_forecast(written(tmp_path / "f", message(7), *unnamed)))
    assert found == {"t": 7, "unknown_0_19_250": 250, "unknown_0_19_251": 251}
    assert means(open_forecast(written(tmp_path / "g", unnamed[0]))) == {"unknown": 250}


def test_layers_that_share_their_top(tmp_path):
    def soil(top, bottom):
        sides = {"First": top, "Second": bottom}
        keys = {f"typeOf{side}FixedSurface": 106 for side in sides}
        keys |= {f"scaleFactorOf{side}FixedSurface": 2 for side in sides}
        keys |= {f"scaledValueOf{side}FixedSurface": depth for side, depth in sides.items()}
        return message(bottom, **keys)

    assert means(open_forecast(written(tmp_path / "f", soil(0, 10), soil(10, 40)))) == {
        "t": [10, 40]
    }
    found = means(open_forecast(written(tmp_path / "g", soil(0, 10), soil(0, 200))))
    assert found == {"t_to_0.1": 10, "t_to_2": 200}


def test_gases_under_one_name(data_dir):
    path = data_dir / "formats" / "chem-cams.grib"
    data = open_forecast(path)
    assert len(data) == 3
    for handle in each_message(path):
        gas = eccodes.codes_get(handle, "constituentType")
        (field,) = data.filter_by_attrs(GRIB_constituentType=gas).values()
        np.testing.assert_array_equal(
            field.values.ravel(), np.float32(eccodes.codes_get_values(handle))
        )


def test_one_awkward_variable_does_not_block_the_others(tmp_path):
    path = written(tmp_path / "f", message(1), *[message(2, shortName="q")] * 2)
    with pytest.warns(UserWarning, match="'q' cannot be opened: 2 messages share 1 comb"):
        assert means(open_forecast(path)) == {"t": 1}
    assert means(open_forecast(path, var="t")) == {"t": 1}
    with pytest.raises(OSError, match="'q' cannot be opened"):
        open_forecast(path, var="q")


def test_a_grid_that_eccodes_does_not_know_blocks_only_its_own_variable(tmp_path):
    odd = bytearray(message(2, shortName="q"))
    grid_section = 16 + int.from_bytes(odd[16:20])
    assert odd[grid_section + 4] == 3
    odd[grid_section + 12 : grid_section + 14] = (40999).to_bytes(2)
    cause = "'unknown' cannot be opened: ecCodes does not know its grid"
    with pytest.warns(UserWarning, match=cause):
        assert means(open_forecast(written(tmp_path / "f", message(1), odd))) == {"t": 1}


@pytest.mark.parametrize(
    "header", [b"****0000017777****\n", b"\x01\r\r\n7777\r\r\nHTXA50 KWBC 251200 GRIB\r\r\n"]
)
def test_bulletin_headers(tmp_path, header):
    path = written(tmp_path / "f", header, message(1), b"\r\r\n\x03", header, message(2, step=6))
    assert means(open_forecast(path)) == {"t": [1, 2]}


def test_several_fields_in_one_message(tmp_path):
    u, v = np.arange(24.0).reshape(2, 3, 4)
    u[0, 1] = v[0, 1] = np.nan
    first, second = message(u, shortName="u"), dict(sections(message(v, shortName="v")))
    same_bitmap = struct.pack(">IBB", 6, 6, 254)
    body = first[16:-4] + second[4] + second[5] + same_bitmap + second[7] + b"7777"
    data = open_forecast(
        written(tmp_path / "f", first[:8], struct.pack(">Q", len(body) + 16), body)
    )
    np.testing.assert_array_equal([data.u, data.v], [u, v])


def test_edition_1_message_of_more_than_8_megabytes(tmp_path):
    values = np.arange(1500 * 1500.0) % 1024
    grid = {
        "Ni": 1500,
        "Nj": 1500,
        "latitudeOfFirstGridPointInDegrees": 14.99,
        "latitudeOfLastGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 14.99,
        "iDirectionIncrementInDegrees": 0.01,
        "jDirectionIncrementInDegrees": 0.01,
    }
    content = message(values, "regular_ll_sfc_grib1", grid, bitsPerValue=32)
    assert len(content) > 1 << 23
    (found,) = open_forecast(written(tmp_path / "f", content), chunks=None).values()
    assert np.array_equal(found.values.ravel(), values)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("bits", [7, 16, 30])
@pytest.mark.parametrize(
    "packing", ["simple", "ccsds", "complex", "complex_spatial_differencing", "ieee", "jpeg"]
)
def test_values_are_those_of_eccodes(tmp_path, packing, bits, gaps):
    rng = np.random.default_rng(bits)
    values = rng.normal(9999, 30, (3, 4)) + np.where(gaps & (rng.random((3, 4)) < 0.4), np.nan, 0)
    keys = {"bitsPerValue": min(bits, 16) if packing == "jpeg" else bits}
    path = written(tmp_path / "f", message(values, packingType=f"grid_{packing}", **keys))
    found = open_forecast(path, chunks=None).t.values
    # ecCodes 2.39 packs a value this near to 9999 as a gap, so there its reading alone counts.
    clear = ~(abs(values - 9999) <= 0.1)
    np.testing.assert_array_equal(np.isnan(found[clear]), np.isnan(values[clear]))
    if is_misread_by_eccodes(path.read_bytes()):
        np.testing.assert_allclose(
            found[clear], values[clear], atol=np.ptp(values[values > 0]) / 64
        )
        return
    for handle in each_message(path):
        eccodes.codes_set(handle, "missingValue", -1)
        expected = np.float32(eccodes.codes_get_values(handle)).reshape(3, 4)
        np.testing.assert_array_equal(found, np.where(expected == -1, np.nan, expected))


@pytest.mark.parametrize("origin", [{"sample": "regular_ll_sfc_grib1"}, {"centre": 7}])
def test_levels_aloft_part_the_files_of_any_two_producers(tmp_path, origin):
    def opened(ours, theirs):
        first = written(tmp_path / "a", message(1, **origin, **ours, dataDate=20240101))
        return open_forecast([first, written(tmp_path / "b", message(2, **theirs))])

    aloft = {"paramId": 130, "typeOfLevel": "isobaricInhPa", "level": 500}
    data = opened({"paramId": 130, "typeOfLevel": "surface"}, aloft)
    assert [data[name].max() for name in ("t_surface", "t_isobaricInhPa")] == [1, 2]
    assert means(opened(aloft, aloft)) == {"t": [2, 1]}
    assert means(opened({"paramId": 167}, {"paramId": 167})) == {"t2m": [2, 1]}
