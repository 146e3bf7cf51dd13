"""Plumes and diagnostic charts hold the numbers that they were given."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.dates import date2num, num2date

import fastuq as fq
from fastuq import plot

DAY = np.timedelta64(86400 * 10**9, "ns")
START = np.datetime64("2024-01-01", "ns")


def line(ax, label):
    return next(item for item in ax.lines if item.get_label() == label)


def test_plume_meets_observations_by_valid_time_and_station():
    coords = {"step": DAY * np.arange(1, 5), "time": START, "station": "B"}
    lower = xr.DataArray([0.0, 0, -np.inf, np.nan], coords, "step")
    intervals = xr.Dataset({"lower": lower, "upper": lower.copy(data=[2, 2, np.inf, np.nan])})
    labels = {"station": ["A", "B"], "time": START + DAY * np.arange(5)}
    obs = xr.DataArray([[9.0] * 5, [9, 1, 3, 5, 7]], labels)
    members = xr.concat([lower.copy(data=np.full(4, k)) for k in (1.0, 2.0)], "member")
    ax = plot.plume(intervals, obs, forecast=members).axes[0]
    assert line(ax, "outside").get_ydata().tolist() == [3]
    assert line(ax, "outside").get_xdata()[0] == date2num(START + 2 * DAY)
    assert line(ax, "observed").get_ydata().tolist() == [1, 5, 7]
    assert line(ax, "forecast").get_ydata().tolist() == [1] * 4
    assert ax.texts[0].get_text().replace("\n", "; ").split("; ") == [
        "B",
        "init time 2024-01-01",
        "lead time 24h to 96h",
        "valid time 2024-01-02 to 2024-01-05",
    ]


def test_an_observation_between_two_pieces_is_outside():
    lower = xr.DataArray([[0.0, 4], [0, np.nan]], dims=("case", "piece"))
    ax = plot.plume(xr.Dataset({"lower": lower, "upper": lower + 1}), [2, 0.5]).axes[0]
    assert line(ax, "outside").get_ydata().tolist() == [2]


def test_only_unions_have_pieces_on_a_last_plain_axis():
    lower = np.array([[0.0, 4], [0, np.nan]])
    unions = fq.conformal.Unions(lower, lower + 1)
    assert line(plot.plume(unions, [2, 0.5]).axes[0], "outside").get_ydata().tolist() == [2]
    assert plot.width(unions).axes[0].lines[0].get_ydata().tolist() == [2, 1]
    with pytest.raises(ValueError, match="pick one place"):
        plot.plume(fq.conformal.Intervals(*unions))


def test_a_plume_needs_one_place():
    lower = xr.DataArray(np.zeros((2, 3)), dims=("time", "station"))
    with pytest.raises(ValueError, match="pick one place"):
        plot.plume(xr.Dataset({"lower": lower, "upper": lower}))


@pytest.mark.parametrize("labelled", [False, True])
def test_diagnostics(labelled):
    members = np.array([[0.0, 1], [0, 2], [0, 3], [0, 4]])
    obs, loss = np.array([-1.0, 1, 1, 9]), np.array([1.0, 2, 3, 6])
    if labelled:
        members = xr.DataArray(members, dims=("case", "member"))
        obs, loss = xr.DataArray(obs, dims="case"), xr.DataArray(loss, dims="case")
    forecast = fq.Samples(members)

    ax = plot.rank_histogram(fq.diagnostics.rank_histogram(forecast, obs)).axes[0]
    assert [bar.get_height() for bar in ax.patches] == [0.25, 0.5, 0.25]

    pit = fq.diagnostics.pit_histogram(fq.Normal(0 * obs, 1.0), obs, bins=2)
    assert [bar.get_height() for bar in plot.pit_histogram(pit).axes[0].patches] == [0.25, 0.75]

    curve = fq.diagnostics.retention_curve(loss, -loss, fractions=[0.5, 1])
    ax = plot.retention_curve(curve, label="worst").axes[0]
    drawn = {name: list(line(ax, name).get_ydata()) for name in ("worst", "oracle", "random")}
    assert drawn == {"worst": [4.5, 3], "oracle": [1.5, 3], "random": [3, 3]}

    plot.retention_curve(fq.diagnostics.retention_curve(loss, loss), ax=ax, label="_best")
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["worst", "random", "oracle", "_best"]

    ax = plot.spread_skill(fq.diagnostics.spread_skill(forecast, obs)).axes[0]
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), np.sqrt((1.5**2 + 0.5**2 + 7**2) / 4))


def test_a_plume_nests_its_levels_above_the_members():
    half = xr.DataArray([1.0, 2], {"alpha": [0.5, 0.1]}) * xr.DataArray(np.ones(3), dims="case")
    intervals = xr.Dataset({"lower": -half, "upper": half})
    ax = plot.plume(intervals, [0, 1.5, 3], forecast=np.zeros((3, 50))).axes[0]
    assert [band.get_label() for band in ax.collections] == ["90 % interval", "50 % interval"]
    assert line(ax, "outside").get_ydata().tolist() == [3]
    assert all(line(ax, "forecast").get_zorder() < band.get_zorder() for band in ax.collections)


def autumn_rain():
    days = xr.date_range("2003-10-01", "2003-12-31")
    values = np.random.default_rng(0).gamma(1, 3, (days.size, 9))
    return xr.DataArray(values, {"time": days}, ("time", "member"), "rain", {"units": "mm"})


def drawn(ax, label):
    return next(each for each in ax.collections if each.get_label() == label)


@pytest.mark.parametrize("as_intervals", [False, True])
def test_daily_totals_are_boxes_with_a_median(as_intervals):
    members = autumn_rain()
    low, median, high = np.quantile(members, [0.05, 0.5, 0.95], axis=1)
    if as_intervals:
        ends = {"lower": members[:, 0].copy(data=low), "upper": members[:, 0].copy(data=high)}
        figure = plot.plume(xr.Dataset(ends, attrs={"alpha": 0.1}), forecast=members[::-1])
    else:
        figure = plot.plume(fq.Samples(members))
    boxes = np.array([path.vertices for path in drawn(figure.axes[0], "90 % interval").get_paths()])
    np.testing.assert_allclose(boxes[:, :4, 0].mean(axis=1), date2num(members.time))
    np.testing.assert_allclose([boxes[..., 1].min(axis=1), boxes[..., 1].max(axis=1)], [low, high])
    ticks = np.array(drawn(figure.axes[0], "median").get_segments())
    np.testing.assert_allclose(ticks[:, 0, 1], median)


def test_every_date_on_an_axis_is_that_of_its_tick():
    ax = plot.field(autumn_rain()).axes[0]
    texts = [text.get_text().replace("\n", " ") for text in ax.get_xticklabels()]
    assert texts == [num2date(at).strftime("%d %b %Y") for at in ax.get_xticks()]
    assert {"01 Oct 2003", "01 Dec 2003"} <= set(texts)


def test_a_plume_refuses_observations_in_other_units():
    members = autumn_rain()
    with pytest.raises(ValueError, match="'K'"):
        plot.plume(fq.Samples(members), members[:, 0].assign_attrs(units="K"))


def test_histograms_share_a_scale_and_never_average_regions():
    shares = xr.DataArray([[0.9, 0.1], [0.5, 0.5]], {"region": ["all", "north"], "rank": [1, 2]})
    first, second = plot.rank_histogram(shares).axes
    assert first.get_ylim() == second.get_ylim()
    with pytest.raises(ValueError, match=r"choose among the regions.* \.sel"):
        plot.rank_histogram(shares, ax=first)
    ax = plot.rank_histogram(shares.sel(region="all")).axes[0]
    assert [bar.get_height() for bar in ax.patches] == [0.9, 0.1]
