"""What a report says, keeps and prints, and merging lead by lead."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.windows import window_coordinate
from fastuq._verify import regions
from fastuq._verify.report import facts, results_of
from tests.verify import made
from tests.verify.made import assert_same, mean

OPTIONS = {
    "thresholds": [0.5],
    "reference": "persistence",
    "regions": {"north": {"lat": slice(0, 90)}},
}
METRICS = ["crps", "rmse", "brier", "roc", "rank"]


@pytest.fixture(scope="module")
def archive():
    models, obs = made.archive()
    return models["a"], obs


def stations(archive):
    """Three stations, whose positions and types only the observations know."""
    at = {"lat": ("station", [0.0, 30, 60]), "lon": ("station", [300.0, 0, 120])}
    at = xr.Dataset(coords={"station": ["Accra", "Bergen", "Cairo"], **at})
    x, obs = (each.sel(lat=at.lat, lon=at.lon) for each in archive)
    return x.drop_vars(["lat", "lon"]), obs.assign_coords(type=("station", ["a", "b", "a"]))


@pytest.mark.parametrize(
    ("parts", "over"),
    [
        ([{"step": 1}, {"step": 0}], None),
        ([{"step": [0]}, {"step": 1, "time": slice(12)}, {"step": 1, "time": slice(12, 24)}], None),
        ([{"step": [0]}, {"step": [1]}], ...),
    ],
)
def test_reports_merge_lead_by_lead(archive, parts, over):
    x, obs = archive
    window = window_coordinate("sum", ("step",), np.full(2, 86400.0), 0, 0.0)
    x = x.assign_coords(t2m_window=window)

    def report(part):
        return fq.verify(fq.Samples(x.isel(part)), obs, METRICS, over=over, **OPTIONS)

    reports = list(map(report, parts))
    merged = fq.merge_reports([fq.merge_reports(reports[:2]), *reports[2:]])
    xr.testing.assert_allclose(merged, report({}), rtol=1e-12, atol=1e-13)
    with pytest.raises(ValueError, match=r"init time 2020-01-01.* step .* would count twice"):
        fq.merge_reports([merged, reports[1]])


def test_reports_merge_by_valid_time_by_level_and_by_station(archive):
    x, obs = archive
    whole = fq.verify(fq.Samples(x), obs)
    odd = obs.time.dt.dayofyear % 2 == 1
    days = [fq.verify(fq.Samples(x), obs.where(each)) for each in (odd, ~odd)]
    assert_same(fq.merge_reports(days).crps, whole.crps)
    levels = [fq.verify(fq.Samples(x.assign_coords(level=at)), obs) for at in (850, 500)]
    assert_same(fq.merge_reports(levels).crps, whole.crps.expand_dims(level=[500, 850]))

    x, obs = stations(archive)
    sites = [fq.verify(fq.Samples(x.isel(station=at)), obs) for at in ([0], [1, 2], [2])]
    assert_same(fq.merge_reports(sites[:2]).crps, fq.verify(fq.Samples(x), obs).crps)
    with pytest.raises(ValueError, match=r"station Cairo is in both reports\[1\] and reports\[2\]"):
        fq.merge_reports(sites)


def test_levels_are_averaged_in_the_variables_that_have_them(archive):
    x, obs = archive
    scale = xr.DataArray([1, 3], {"level": [500, 850]})
    forecast, truth = (xr.Dataset({"z": each * scale, "t": each}) for each in archive)
    table = fq.verify(fq.Samples(forecast), truth, "crps", over=["time", "level", "lat", "lon"])
    expected = mean(made.crps(x, made.observed(obs, x)))
    assert_same(table.t_crps, expected)
    assert_same(table.z_crps, 2 * expected)


def test_tables_say_which_event_and_cost_ratio_a_number_is_of(fastuq, archive):
    x, obs = archive
    for name, field in (("f", x), ("o", obs), ("p", fq.probability(fq.Samples(x), event="<0K"))):
        field.to_netcdf(f"{name}.nc")
    row = fastuq("verify f.nc --obs o.nc --metric roc --event <0")["results"][0]
    table = fq.verify(fq.Samples(x), obs, "roc", thresholds="<0")
    assert row["threshold"] == "<0"
    assert row["economic_value_0.5"] == pytest.approx(table.economic_value.sel(cost_ratio=0.5)[0])
    assert "threshold <0 K" in fastuq.raw("verify p.nc --obs o.nc")[1]


def test_each_variable_has_its_own_period(archive):
    x, obs = archive
    truth = xr.Dataset({"t": obs, "u": obs.where(obs.time.dt.month == 2)})
    table = fq.verify(fq.Samples(xr.Dataset({"t": x, "u": x})), truth, "crps")
    assert facts(table)["u"]["Period"] == "2020-01-31 to 2020-02-20, 3 dates"


def test_stations_keep_their_labels(fastuq, archive):
    x, obs = stations(archive)
    crps = made.crps(x, made.observed(obs, x))
    table = fq.verify(fq.Samples(x), obs, over="time")
    assert table.lat.values.tolist() == [0, 30, 60]
    assert table.type.values.tolist() == ["a", "b", "a"]
    table = fq.verify(fq.Samples(x), obs, by="type")
    assert_same(table.crps.sel(type="a"), crps.isel(station=[0, 2]).mean(["time", "station"]))
    with pytest.raises(ValueError, match="no station matches Bregen, though there is Bergen"):
        fq.verify(fq.Samples(x), obs, regions={"r": {"station": ["Accra", "Bregen"]}})

    archive[0].to_netcdf("grid.nc")
    obs.to_netcdf("o.nc")
    fastuq("verify grid.nc --obs o.nc --at-sites --over time -o r.nc")
    table = xr.load_dataset("r.nc", decode_timedelta=True)
    assert table.lon.values.tolist() == [300, 0, 120]
    assert table.type.values.tolist() == ["a", "b", "a"]


def test_srft_by_type_and_on_a_map(fastuq, data_dir):
    path = data_dir / "stations" / "srft.csv"
    rows = pd.read_csv(path)
    line = f"verify {path} --obs {path} --metric mae --var GFS"
    found = pd.DataFrame(fastuq(f"{line} --by type")["results"]).set_index("type")
    expected = abs(rows.GFS - rows.observation).groupby(rows.type).mean()
    np.testing.assert_allclose(found.mae, expected[found.index], rtol=1e-12)
    for name, dates in (("early", ":2004-01-31"), ("late", "2004-02-01:")):
        fastuq(f"{line} --over date --select date={dates} -o {name}.nc")
    fastuq("verify --merge early.nc late.nc -o r.nc")
    table, last = xr.load_dataset("r.nc"), rows.groupby(rows.station.str.strip()).last()
    np.testing.assert_allclose(table.latitude, last.latitude[table.station.values])


def test_a_report_says_what_was_done_and_prints_without_its_sums(archive, tmp_path):
    x, obs = archive
    table = fq.verify({"a": fq.Samples(x)}, obs.rename("tas"), reference="persistence")
    table.to_netcdf(tmp_path / "r.nc")
    stored = xr.load_dataset(tmp_path / "r.nc", decode_timedelta=True)
    xr.testing.assert_identical(table, stored)
    assert "sum_" not in repr(table) + repr(stored)
    assert "sum_weight" in table
    assert table.period == "2020-01-01 to 2020-08-18, 24 dates"
    assert table.pairing == "t2m; tas; K"
    stated = {"Cases": "720 in each mean", "Reference": "persistence", "Confidence": "95 %"}
    assert facts(table)[""].items() >= stated.items()


@pytest.mark.parametrize(("flag", "words"), [("", "sampling the finer"), ("--regrid", "regridded")])
def test_a_stored_report_says_how_the_places_met(fastuq, archive, flag, words):
    x, obs = archive
    x.isel(lat=[0, 2, 4], lon=[0, 2, 4]).to_netcdf("f.nc")
    obs.to_netcdf("o.nc")
    (pair,) = fastuq(f"verify f.nc --obs o.nc --metric bias {flag} -o r.nc")["paired"]
    assert words in pair["places"]
    stored = xr.load_dataset("r.nc", decode_timedelta=True)
    assert stored.pairing == f"t2m; t2m of o.nc, {pair['places']}; K"


def test_six_variables_fit_a_terminal(fastuq, archive, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    x, obs = archive
    names = [f"variable_{number}" for number in range(6)]
    for path, field in (("f.nc", x), ("o.nc", obs)):
        scaled = (field.copy(data=field.values * (1 + at)) for at in range(6))
        xr.Dataset(dict(zip(names, scaled, strict=True))).to_netcdf(path)
    events = " ".join(f"{name}={at + 1}K" for at, name in enumerate(names))
    code, out, err = fastuq.raw(
        f"verify f.nc --obs o.nc --reference persistence --event {events} -o r.nc"
    )
    assert code == 0, err
    assert max(map(len, out.splitlines())) <= 80
    crps = 6 * float(mean(made.crps(x, made.observed(obs, x)))[0])
    assert ["variable_5", "24h", f"{crps:#.4g}"] in [line.split()[:3] for line in out.splitlines()]
    rows = fastuq(f"verify f.nc --obs o.nc --event {events}")["results"]
    assert len(rows) == 2 * 6
    table = results_of(xr.load_dataset("r.nc", decode_timedelta=True))
    np.testing.assert_allclose(table.variable_5_brier, table.variable_0_brier)


@pytest.mark.parametrize("sorted_bytes", [0, 1 << 20])
def test_200_overlapping_masks_keep_within_memory(fastuq, monkeypatch, sorted_bytes):
    monkeypatch.setattr(regions, "_MOST_SORTED_BYTES", sorted_bytes)
    rng = np.random.default_rng(0)
    grid = {"lat": np.linspace(-60, 60, 100), "lon": np.arange(0.0, 360)}
    obs = xr.DataArray(
        rng.normal(size=(2, 100, 360)), {"time": pd.date_range("2020", periods=2), **grid}
    )
    masks = xr.DataArray(rng.random((200, 100, 360)) < 0.5, {"region": range(200), **grid})
    for name, field in (("f", 0 * obs), ("o", obs), ("m", masks.astype("i1"))):
        field.rename("v").to_netcdf(f"{name}.nc")
    tracemalloc.start()
    try:
        summary = fastuq(
            "verify f.nc --obs o.nc --metric mae --regions m.nc --memory 40MB --threads 1"
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6
    assert summary["results"][137]["mae"] == pytest.approx(float(mean(abs(obs).where(masks[137]))))
