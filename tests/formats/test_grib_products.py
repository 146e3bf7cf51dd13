"""Probabilities, quantiles, ensemble statistics and time windows are what their messages state."""

import numpy as np
import pytest

import fastuq as fq
from fastuq._io.reading.dataset import open_forecast
from tests.formats.messages import eccodes, message, written

HOUR = np.timedelta64(1, "h")
START = {"dataDate": 20240101, "dataTime": 0}
NCEP_RAIN = {"centre": 7, "parameterCategory": 1, "parameterNumber": 8}
FIRST_EDITION = "regular_ll_sfc_grib1"


def total(value, template, steps="6-12", start=START, **keys):
    kind = {"productDefinitionTemplateNumber": template, "typeOfStatisticalProcessing": 1}
    return message(value, **start, **NCEP_RAIN, **kind, stepRange=steps, **keys)


def limits(kind, lower, upper):
    keys = {"probabilityType": kind}
    for side, limit in (("Lower", lower), ("Upper", upper)):
        keys |= {f"scaleFactorOf{side}Limit": 3, f"scaledValueOf{side}Limit": round(limit * 1000)}
    return keys


def corner(field):
    return field.isel(latitude=0, longitude=0).values.tolist()


@pytest.mark.parametrize(
    ("kind", "event"),
    [
        (0, "<0.254 kg m-2"),
        (1, ">10 kg m-2"),
        (2, ">=0.254 kg m-2 and <10 kg m-2"),
        (3, ">0.254 kg m-2"),
        (4, "<10 kg m-2"),
    ],
)
def test_a_probability_has_its_own_name_unit_and_threshold(tmp_path, kind, event):
    data = open_forecast(written(tmp_path / "f", total(70, 9, **limits(kind, 0.254, 10))))
    assert list(data) == ["tp_probability"]
    field = data.tp_probability
    assert (field.units, field.attrs["product"], field.probability_of) == ("%", "probability", "tp")
    assert (corner(field), field.tp_threshold.values.tolist()) == ([70], [event])
    assert field[field.window].item() == "sum over 6h"


def test_probabilities_beside_values_and_quantiles_in_one_file_or_many(tmp_path):
    frost = {"productDefinitionTemplateNumber": 5, **limits(0, 273.15, 0)}
    messages = [
        total(3, 8),
        *(total(100 - mm, 9, **limits(1, 0, mm)) for mm in (2, 10)),
        *(total(p / 10, 10, percentileValue=p) for p in (90, 10)),
        message(20, **START, centre=7, step=12, **frost),
    ]
    files = [written(tmp_path / f"f{i}", each) for i, each in enumerate(messages)]
    for data in (open_forecast(written(tmp_path / "all", *messages)), open_forecast(files)):
        assert {name: corner(field) for name, field in data.items()} == {
            "tp": 3,
            "tp_probability": [98, 90],
            "tp_quantiles": [1, 9],
            "t_probability": [20],
        }
        assert data.tp_threshold.values.tolist() == [">2 kg m-2", ">10 kg m-2"]
        assert data.t_threshold.values.tolist() == ["<273.15 K"]
        assert data.t_probability.probability_of_standard_name == "air_temperature"
        assert "standard_name" not in data.t_probability.attrs


def test_probabilities_that_eccodes_names_go_by_their_quantity(tmp_path):
    interval = {"productDefinitionTemplateNumber": 9, **START}
    messages = [
        message(v, **interval, paramId=p, stepRange="0-24") for v, p in ((80, 131060), (30, 131061))
    ]
    field = open_forecast(written(tmp_path / "f", *messages)).tp_probability
    assert field.tp_threshold.values.tolist() == [">=1 kg m-2", ">=5 kg m-2"]
    assert (corner(field), field.step) == ([80, 30], 24 * HOUR)


def test_the_limits_of_an_unnamed_parameter_keep_their_units(tmp_path):
    keys = NCEP_RAIN | {"centre": 8, "productDefinitionTemplateNumber": 9} | limits(1, 0, 0.254)
    (field,) = open_forecast(written(tmp_path / "f", message(**keys))).values()
    assert field[field.dims[0]].values.tolist() == [">0.254 kg m-2"]


def test_a_standardised_anomaly_s_limit_is_no_threshold_of_the_quantity(tmp_path):
    (field,) = open_forecast(written(tmp_path / "f", message(paramId=133093))).values()
    assert (field.attrs["product"], field.dims) == ("probability", ("latitude", "longitude"))


QUANTILES = {
    "4.6": lambda x, p: message(x, productDefinitionTemplateNumber=6, percentileValue=p),
    "4.10": lambda x, p: total(x, 10, percentileValue=p),
    "4.86": lambda x, p: message(
        x, productDefinitionTemplateNumber=86, totalNumberOfQuantiles=10, quantileValue=p // 10
    ),
    "4.87": lambda x, p: total(x, 87, totalNumberOfQuantiles=20, quantileValue=p // 5),
    "NCEP's 4.2": lambda x, p: message(
        x, centre=7, productDefinitionTemplateNumber=2, derivedForecast=193 + p // 40
    ),
}


@pytest.mark.parametrize("template", QUANTILES)
def test_percentiles_and_quantiles_are_one_forecast(tmp_path, template):
    values, levels = np.array([1.0, 2, 6]), np.array([0.1, 0.5, 0.9])
    messages = [QUANTILES[template](x, p) for x, p in zip(values, (10, 50, 90), strict=True)]
    files = [written(tmp_path / f"f{i}", each) for i, each in enumerate(messages)]
    pinball = (3 - values) * (levels - (values > 3))
    for paths in (written(tmp_path / "all", *messages[::-1]), files):
        (field,) = open_forecast(paths).values()
        assert field["quantile"].values.tolist() == levels.tolist()
        assert "product" not in field.attrs
        np.testing.assert_allclose(
            fq.score(fq.Quantiles(field), 3.0), 2 * pinball @ [0.3, 0.4, 0.3], rtol=1e-6
        )


@pytest.mark.parametrize(
    ("keys", "product"),
    [
        ({"sample": FIRST_EDITION, "dataType": "em"}, "ensemble mean"),
        ({"sample": FIRST_EDITION, "dataType": "es"}, "ensemble spread"),
        ({"sample": FIRST_EDITION, "dataType": "cs"}, "cluster spread"),
        ({"sample": FIRST_EDITION, "dataType": "ea"}, "derived error estimate"),
        ({"productDefinitionTemplateNumber": 2, "derivedForecast": 0}, "ensemble mean"),
        ({"productDefinitionTemplateNumber": 2, "derivedForecast": 2}, "ensemble spread"),
        ({"productDefinitionTemplateNumber": 12, "derivedForecast": 4}, "ensemble spread"),
        ({"productDefinitionTemplateNumber": 2, "derivedForecast": 9}, "ensemble maximum"),
        ({"productDefinitionTemplateNumber": 2, "derivedForecast": 199}, "derived forecast 199"),
        ({"productDefinitionTemplateNumber": 1}, None),
    ],
)
def test_an_ensemble_s_statistics_say_what_they_are(tmp_path, keys, product):
    (field,) = open_forecast(written(tmp_path / "f", message(**keys))).values()
    assert field.attrs.get("product") == product


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"paramId": 122}, 271),
        ({"paramId": 121}, 280),
        ({"paramId": 228}, 1104),
        ({"centre": 7, "table2Version": 2, "indicatorOfParameter": 15}, 280),
        ({"centre": 7, "table2Version": 2, "indicatorOfParameter": 16}, 271),
        ({"centre": 7, "table2Version": 2, "indicatorOfParameter": 61}, 1104),
    ],
)
def test_time_range_indicator_2_takes_the_parameter_s_statistic(tmp_path, parameter, expected):
    messages = [
        message(x, FIRST_EDITION, **parameter, timeRangeIndicator=2, P1=6 * i, P2=6 * i + 6)
        for i, x in enumerate([275, 271, 280, 278])
    ]
    (field,) = open_forecast(written(tmp_path / "f", *messages)).values()
    assert corner(fq.accumulated(field, "24h"))[-1] == expected


def test_time_range_indicator_2_invents_no_statistic(tmp_path):
    content = message(1, FIRST_EDITION, paramId=167, timeRangeIndicator=2, P1=6, P2=12)
    assert open_forecast(written(tmp_path / "f", content)).t2m_window == "unspecified over 6h"


def ending(day, hour):
    parts = {"year": 2024, "month": 1, "day": day, "hour": hour}
    return {f"{part}OfEndOfOverallTimeInterval": value for part, value in parts.items()}


@pytest.mark.parametrize("template", [8, 9, 10, 11, 12, 87])
def test_a_window_ends_when_its_message_says(tmp_path, template):
    """Alike messages follow each other, so that none can take the labels of the one before."""
    kind = limits(1, 0, 1) if template == 9 else {}
    second = {"dataDate": 20240102, "dataTime": 0}
    for start, end, valid in [
        (START, ending(2, 0), "2024-01-02T00"),
        (START, ending(1, 12), "2024-01-01T12"),
        (START | {"dataTime": 1200}, ending(2, 0), "2024-01-02T00"),
        (second, ending(1, 12), "2024-01-03T00"),  # Left as it was when the date was changed.
    ]:
        path = written(tmp_path / "f", total(1, template, "12-24", start, **kind, **end))
        (field,) = open_forecast(path).values()
        assert field.valid_time == field.time + field.step == np.datetime64(valid)
        assert field[field.window].item() == "sum over 12h"


@pytest.mark.parametrize(
    ("category", "number", "values", "units", "window"),
    [
        (6, 37, [-3, -1, 0, 2], "mm", "sum over 1h"),
        (6, 6, [-3, -1, 0, 2], "mm", "sum over 24h"),
        (6, 1, [-3, -1, 0, 2], "mm h-1", None),
        (10, 0, [-999, -99, -3, -1], "unknown", None),
    ],
)
def test_mrms_marks_its_gaps_with_numbers(tmp_path, category, number, values, units, window):
    keys = {"discipline": 209, "parameterCategory": category, "parameterNumber": number}
    path = written(tmp_path / "f", message(values * 3, centre=161, **keys))
    (field,) = open_forecast(path, chunks=None).values()
    expected = np.tile([np.nan, np.nan, *values[2:]], (3, 1))
    np.testing.assert_array_equal(field[1:, ::-1], expected[1:, ::-1])
    np.testing.assert_array_equal(field, expected)
    assert (field.units, field.coords.get("unknown_window")) == (units, window)


def rewritten(content, **keys):
    """A message as grib_set leaves it."""
    handle = eccodes.codes_new_from_message(content)
    for key, value in keys.items():
        eccodes.codes_set(handle, key, value)
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def test_an_end_far_from_the_step_range_is_refused_until_it_is_set(tmp_path):
    stale = total(1, 8, "12-24", {"dataDate": 20231225, "dataTime": 0}, **ending(2, 0))
    with pytest.raises(OSError, match=r"stated end.*grib_set -s stepRange"):
        open_forecast(written(tmp_path / "f", stale))
    mended = open_forecast(written(tmp_path / "g", rewritten(stale, stepRange="12-24")))
    assert mended.valid_time == np.datetime64("2023-12-26")


def from_ncep(value, *extension, parameter=11):
    """Edition 1, with NCEP's extension for ensembles from byte 41 of section 1."""
    keys = {"centre": 7, "subCentre": 2, "table2Version": 2, "indicatorOfParameter": parameter}
    content = message(value, FIRST_EDITION, **keys)
    section = content[11:36] + bytes(12) + bytes([1, *extension])
    body = (len(section) + 3).to_bytes(3) + section + content[8 + int.from_bytes(content[8:11]) :]
    return b"GRIB" + (len(body) + 8).to_bytes(3) + b"\1" + body


def test_ncep_s_first_edition_has_members_a_mean_and_a_spread(tmp_path):
    members = [
        from_ncep(x, *kind, 1, 255) for x, kind in ((280, (1, 2)), (279, (2, 1)), (281, (3, 1)))
    ]
    derived = [from_ncep(280, 5, 0, 1, 255), from_ncep(1, 5, 0, 11, 255)]
    data = open_forecast(written(tmp_path / "f", *members, *derived))
    assert (corner(data.t), data.number.values.tolist()) == ([279, 280, 281], [-1, 0, 1])
    products = [field.attrs.get("product") for field in data.values()]
    assert products == [None, "ensemble mean", "ensemble spread"]


def from_ecmwf(value, parameter, limit):
    kind = {"localDefinitionNumber": 5, "dataType": "ep", "paramId": parameter}
    steps = {"timeRangeIndicator": 2, "P1": 24, "P2": 48}
    return message(
        value, FIRST_EDITION, **kind, **steps, thresholdIndicator=1, lowerThreshold=limit
    )


def test_ecmwf_s_named_events_are_thresholds_in_the_first_edition_too(tmp_path):
    path = written(tmp_path / "f", from_ecmwf(80, 131060, 1), from_ecmwf(30, 131061, 5))
    field = open_forecast(path).tp_probability
    assert field.tp_threshold.values.tolist() == [">=1 kg m-2", ">=5 kg m-2"]
    assert (corner(field), field.step) == ([80, 30], 48 * HOUR)
    assert field[field.window].item() == "sum over 24h"


@pytest.mark.skipif(
    eccodes.codes_get_api_version() < "2.40", reason="this ecCodes cannot take the parameter apart"
)
def test_a_named_event_of_temperature_keeps_its_height(tmp_path):
    frost = open_forecast(written(tmp_path / "g", from_ecmwf(80, 131073, 0))).t2m_probability
    assert (frost.t2m_threshold, frost.heightAboveGround) == ("<273.15 K", 2)


UNDEFINED_EVENTS = {
    "ECMWF's edition 1": lambda n: from_ecmwf(n, 131228, n),
    "NCEP's edition 1": lambda n: from_ncep(
        n, 5, 0, 0, 255, 61, 2, *bytes(4), 65, 16 * n, *bytes(7), parameter=191
    ),
    "no upper limit": lambda n: total(
        n,
        9,
        **limits(1, n, 0) | {"scaledValueOfUpperLimit": 2**31 - 1},
    ),
}


@pytest.mark.parametrize("kind", UNDEFINED_EVENTS)
def test_no_event_is_made_up(tmp_path, kind):
    data = open_forecast(written(tmp_path / "f", *map(UNDEFINED_EVENTS[kind], (1, 5))))
    assert [(corner(f), f.attrs["product"]) for f in data.values()] == [
        (1, "probability"),
        (5, "probability"),
    ]
    for field in data.values():
        with pytest.raises(ValueError, match="event"):
            fq.Probabilities(field, certain=100)


def test_ecmwf_s_numbered_quantiles_are_no_members(tmp_path):
    kind = {"localDefinitionNumber": 19, "dataType": "cd", "paramId": 167, "ensembleSize": 100}
    messages = [message(n, FIRST_EDITION, **kind, number=n) for n in (10, 90)]
    field = open_forecast(written(tmp_path / "f", *messages)).t2m
    assert (field["quantile"].values.tolist(), corner(field)) == ([0.1, 0.9], [10, 90])
    assert "number" not in field.coords


def test_an_analysis_s_error_is_another_variable_and_is_not_scored(tmp_path):
    both = [message(x, centre=7, typeOfGeneratingProcess=kind) for x, kind in ((280, 0), (1, 7))]
    data = open_forecast(written(tmp_path / "f", *both))
    assert (corner(data.t), corner(data.t_error)) == (280, 1)
    with pytest.raises(ValueError, match="error estimate"):
        fq.score(fq.Samples(data.t.expand_dims(member=2)), data.t_error)


def test_a_mean_and_a_maximum_over_an_area_are_two_variables(tmp_path):
    both = [message(n, productDefinitionTemplateNumber=15, statisticalProcess=n) for n in (0, 2)]
    assert list(open_forecast(written(tmp_path / "f", *both))) == ["t_spatial0", "t_spatial2"]


def test_messages_that_repeat_open_once_grib_copy_has_split_them(tmp_path):
    by_model = {f"model{n}": message(n, generatingProcessIdentifier=n) for n in (1, 2)}
    with pytest.raises(OSError, match="grib_copy"):
        open_forecast(written(tmp_path / "f", *by_model.values()))
    files = [written(tmp_path / name, content) for name, content in by_model.items()]
    assert corner(open_forecast(files).t) == [1, 2]
