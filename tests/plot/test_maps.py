"""Each value is painted at its own place, in the colour that the colour bar gives it."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import LogNorm, to_rgba

import fastuq as fq
from fastuq import plot


def colour_at(ax, x, y):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    column, row = ax.transData.transform((x, y))
    return pixels[pixels.shape[0] - 1 - int(row), int(column)] / 255


def painted(ax):
    return [*ax.collections, *ax.images][0]


def assert_shows(ax, x, y, value):
    np.testing.assert_allclose(colour_at(ax, x, y), painted(ax).to_rgba(value), atol=0.02)


def regular(values=None):
    values = np.arange(1.0, 13).reshape(3, 4) if values is None else values
    return xr.DataArray(values, {"lat": [52.0, 51, 50], "lon": [0.0, 1, 358, 359]})


def test_descending_latitudes_across_the_meridian():
    ax = plot.field(regular().T).axes[0]
    assert ax.get_xlim() == (-2.5, 1.5)
    assert_shows(ax, 1, 52, 2)
    assert_shows(ax, -2, 50, 11)


@pytest.mark.parametrize(("units", "stored"), [("radian", np.radians), ("degrees_west", abs)])
def test_positions_in_other_units_are_drawn_in_degrees(units, stored):
    attrs = {"standard_name": "longitude", "units": units}
    values = regular().assign_coords(lon=("lon", stored(np.arange(-105.0, -101)), attrs))
    ax = plot.field(values).axes[0]
    assert ax.get_xlim() == pytest.approx((-105.5, -101.5))
    assert_shows(ax, -104, 52, 2)
    assert plot.field(values.isel(lon=1)).axes[0].texts[0].get_text() == "104°W"


def test_projected_grid_is_in_kilometres():
    coords = [
        (
            f"p{axis}",
            2000.0 * np.arange(n),
            {"standard_name": f"projection_{axis}_coordinate", "units": "m"},
        )
        for axis, n in (("x", 3), ("y", 4))
    ]
    ax = plot.field(xr.DataArray(np.arange(12.0).reshape(3, 4), coords)).axes[0]
    assert_shows(ax, 2, 6, 7)


@pytest.mark.parametrize("kind", ["reduced", "curvilinear", "stations"])
def test_points_with_their_own_positions(kind):
    lon, lat = np.meshgrid(np.arange(0.0, 100), np.arange(-20.0, 20))
    dims = ("j", "i")
    lon = lon + lat / 2
    if kind != "curvilinear":
        step = 1 if kind == "reduced" else 97
        dims, lon, lat = ("values",), lon.ravel()[::step], lat.ravel()[::step]
    values = np.sign(lat + 0.5) + 2 * (lon > 50)
    ax = plot.field(xr.DataArray(values, {"lat": (dims, lat), "lon": (dims, lon)}, dims)).axes[0]
    assert bool(ax.images) == (kind != "stations")
    for i in (lon.size // 4 + 8, lon.size * 3 // 4 - 8):
        assert_shows(ax, lon.flat[i], lat.flat[i], values.flat[i])
    assert tuple(colour_at(ax, -5, 18)) == (1, 1, 1, 1)


def test_epistemic_log_scale_tells_zero_from_missing():
    epistemic = regular()
    epistemic[0] = [0, -1, np.nan, np.inf]
    result = xr.Dataset({"total": regular(), "aleatoric": regular(), "epistemic": epistemic})
    axes = plot.uncertainty(result).axes[:3]
    assert [isinstance(painted(ax).norm, LogNorm) for ax in axes] == [False, False, True]
    ax = axes[2]
    for x in (0, 1):
        np.testing.assert_allclose(colour_at(ax, x, 52), to_rgba("#a9c4d9"), atol=0.01)
    np.testing.assert_allclose(colour_at(ax, -2, 52), to_rgba("0.88"), atol=0.01)
    assert_shows(ax, -1, 52, 12)
    assert_shows(ax, 0, 51, 5)
    assert "18.2 % ≤ 0" in ax.get_title("left").replace("\n", " ")


@pytest.mark.parametrize("value", [0.0, -1.0, 2.0, np.nan, np.inf])
def test_constant_fields(value):
    ax = plot.field(regular(np.full((3, 4), value)), log=True).axes[0]
    ax.figure.canvas.draw()
    assert painted(ax).norm.vmin < painted(ax).norm.vmax
    assert isinstance(painted(ax).norm, LogNorm) == (value == 2)


def test_other_dimensions_are_averaged_and_named():
    series = xr.concat([regular(), 3 * regular(), np.nan * regular()], "time").chunk(time=1)
    ax = plot.field(series).axes[0]
    assert_shows(ax, 0, 51, 10)
    assert ax.texts[0].get_text() == "mean over time"


def test_without_a_grid_there_is_a_line():
    time = xr.date_range("2000", periods=3, calendar="360_day", use_cftime=True)
    series = xr.DataArray([[1.0, 2, 3], [3, 4, 5]], {"scenario": ["a", "b"], "time": time})
    assert plot.field(series).axes[0].lines[0].get_ydata().tolist() == [2, 3, 4]


def test_without_a_grid_chances_coverage_and_uncertainty_are_lines():
    series = xr.DataArray([0.5, 0.8, 0.0], {"time": xr.date_range("2000", periods=3)})
    assert plot.probability(series).axes[0].get_ylim() == (0, 1)
    target, covered = plot.coverage(series, alpha=0.25).axes[0].lines
    assert (list(target.get_ydata()), list(covered.get_ydata())) == ([0.75] * 2, [0.5, 0.8, 0])
    parts = xr.Dataset({"total": 3 * series, "aleatoric": 2 * series, "epistemic": series})
    axes = plot.uncertainty(parts).axes
    assert [ax.get_yscale() for ax in axes] == ["linear", "linear", "log"]
    assert "33.3 % ≤ 0, not drawn" in axes[2].texts[0].get_text()


def test_width_adds_up_the_pieces():
    lower = xr.concat([0 * regular(), 20 + 0 * regular().where(regular() > 6)], "piece")
    ax = plot.width(xr.Dataset({"lower": lower, "upper": lower + regular()})).axes[0]
    assert_shows(ax, 0, 51, 5)
    assert_shows(ax, 0, 50, 18)


def test_coverage_is_neutral_at_its_target():
    ax = plot.coverage(regular() / 10 - 0.3, alpha=0.2).axes[0]
    assert colour_at(ax, -2, 50).min() > 0.95
    red, _, blue, _ = colour_at(ax, 0, 50)
    assert red > blue


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.coverage(regular()), "alpha"),
        (lambda: plot.uncertainty(xr.Dataset({"total": regular()})), "lacks aleatoric"),
        (lambda: plot.field(regular()[0, 0]), "single value"),
        (lambda: plot.field(regular(), log=True, limits=(0, 1)), "limits"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_each_model_has_a_map_on_one_scale():
    both = xr.concat([regular(), 2 * regular()], xr.Variable("model", ["a", "b"]))
    first, second = plot.field(both).axes
    assert [ax.get_title("left") for ax in (first, second)] == ["a", "b"]
    assert painted(first).get_clim() == painted(second).get_clim() == (1, 24)
    assert_shows(second, 0, 51, 10)


def test_probabilities_have_a_few_labelled_steps():
    chances = xr.concat(
        [regular() / 20, regular() / 40], xr.Variable("threshold", [1, 10], {"units": "mm"})
    )
    ax = plot.probability(chances).axes[1]
    assert (ax.get_title("left"), painted(ax).get_clim()) == ("threshold 10 mm", (0, 1))
    assert_shows(ax, 0, 51, 5 / 40)
    assert (colour_at(ax, 0, 51) == colour_at(ax, -2, 50)).all()  # 12.5 % and 27.5 %.
    steps = [text.get_text() for text in ax.child_axes[0].get_yticklabels()]
    assert steps == [f"{step} %" for step in (0, 5, 10, 30, 50, 70, 90, 100)]


def test_a_map_says_its_variable_and_its_times():
    times = {"time": np.datetime64("2024-02-28T12", "ns"), "step": np.timedelta64(36, "h")}
    frost = (regular() / 20).assign_coords(times).assign_attrs(long_name="chance of frost")
    note = plot.probability(frost, title="Tonight").axes[0].texts[0].get_text()
    assert note.replace("\n", "; ").split("; ") == [
        "chance of frost",
        "init time 2024-02-28 12:00",
        "lead time 36h",
        "valid time 2024-03-01",
    ]


@pytest.mark.parametrize("title", [None, "Tonight"])
@pytest.mark.parametrize("event", [{"event": ">5"}, {"above": 5}])
def test_a_map_says_its_event_once(event, title):
    members = fq.Samples(xr.concat([regular(), 2 * regular()], "member"))
    ax = plot.probability(fq.probability(members, **event), title=title).axes[0]
    assert (ax.get_title("left") + ax.texts[0].get_text()).count(">5") == 1


def test_total_and_aleatoric_share_a_scale():
    result = xr.Dataset({"total": 2 * regular(), "aleatoric": regular(), "epistemic": regular()})
    total, aleatoric, _ = plot.uncertainty(result).axes
    assert painted(total).get_clim() == painted(aleatoric).get_clim() == (1, 24)


def test_one_bad_model_does_not_take_the_colours():
    models = xr.concat([regular(), 1000 * regular()], xr.Variable("model", ["good", "bad"]))
    assert painted(plot.field(models).axes[0]).get_clim() == (1, 36)


def test_a_missing_station_is_no_dot():
    places = {"lat": ("station", [50.0, 51, 52]), "lon": ("station", [0.0, 1, 2])}
    ax = plot.coverage(xr.DataArray([0.9, np.nan, 0.9], places, "station"), alpha=0.1).axes[0]
    dots, crosses = (each.get_offsets().tolist() for each in ax.collections)
    assert (dots, crosses) == ([[0, 50], [2, 52]], [[1, 51]])
    assert "× marks no value" in ax.texts[0].get_text()


def test_users_text_is_no_formula():
    text = r"$\\nothing{$"
    named = regular().assign_attrs(units=text, long_name=text).expand_dims(model=[text, "_b"])
    plot.field(named).canvas.draw()
    figure = plot.field(
        named.isel(lat=0, drop=True).rename(lon=text).assign_coords({text: [text] * 4})
    )
    figure.canvas.draw()
    assert [each.get_text() for each in figure.axes[0].get_legend().get_texts()] == [text, "_b"]


def coast(figure):
    points = figure.axes[0].lines[0].get_xydata()
    return points[np.isfinite(points[:, 0])]


def test_coastlines_in_degrees_and_in_a_projection():
    pytest.importorskip("cartopy")
    around = xr.DataArray(np.ones((3, 3)), {"lat": [69.0, 71, 73], "lon": [369.0, 371, 373]})
    assert coast(plot.field(around))[:3].tolist() == [[370, 70], [372, 70], [372, 72]]
    assert not plot.field(around, coastlines=False).axes[0].lines

    mapping = {
        "grid_mapping_name": "orthographic",
        "latitude_of_projection_origin": 70.0,
        "longitude_of_projection_origin": 10.0,
        "earth_radius": 6e6,
    }
    axes = {name: (name, [-3e5, 0, 3e5], {"units": "m"}) for name in "yx"}
    projected = xr.DataArray(np.ones((3, 3)), {**axes, "crs": ((), 0, mapping)}, ("y", "x"))
    expected = [[0, 0], [0, 6000 * np.sin(np.deg2rad(2))]]
    np.testing.assert_allclose(coast(plot.field(projected))[[0, 3]], expected, atol=1e-6)
