"""Pictures of reports hold the reports' numbers."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import LineCollection
from scipy import stats

import fastuq as fq
from fastuq import plot
from fastuq._cli.commands.plot import draw
from fastuq._cli.parser import parse
from tests.verify import made


@pytest.fixture(scope="module")
def report():
    """The model `$b` is worse than `a` in the north, and equal to it in the south."""
    models, obs = made.archive()
    a = models["a"]
    forecasts = {"a": fq.Samples(a), "$b": fq.Samples(a + (a.lat > 0))}
    regions = {"north": {"lat": slice(30, 60)}, "south": {"lat": slice(-60, 0)}}
    return fq.verify(
        forecasts, obs, ["crps", "brier"], regions=regions, thresholds=0, reference="a"
    )


def cells(ax):
    return [text.get_text() for text in ax.texts[:-1]]


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label)


def test_scores_have_a_line_for_each_model_and_a_panel_for_each_region(report):
    north, south = plot.scores(report, "crps").axes
    assert (north.get_title("left"), south.get_title("left")) == ("north", "south")
    assert north.lines[1].get_xdata().tolist() == [24, 48]
    np.testing.assert_array_equal(
        north.lines[1].get_ydata(), report.crps.sel(model="$b", region="north")
    )


def test_a_scorecard_marks_only_real_differences(report):
    ax = plot.scorecard(report, ["crps"]).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["CRPS, north", "CRPS, south"]
    skill = report.crps_skill.sel(model="$b").T
    np.testing.assert_array_equal(ax.collections[0].get_array(), skill.clip(-1))
    north, south = np.reshape(cells(ax), (2, 2)).tolist()
    assert north == [f"−{-100 * each:.0f}▼" for each in skill.values[0]]
    assert south == ["+0.0", "+0.0"]


def test_a_bad_model_changes_no_other_colour_of_a_scorecard():
    models, obs = made.archive()
    good = {"a": fq.Samples(models["a"]), "b": fq.Samples(models["a"] + 0.2)}
    colours = []
    for forecasts in (good, good | {"bad": fq.Samples(models["a"] + 100)}):
        figure = plot.scorecard(fq.verify(forecasts, obs, "crps", reference="a"))
        mesh = figure.axes[0].collections[0]
        colours.append(mesh.to_rgba(mesh.get_array()))
    np.testing.assert_array_equal(*colours)
    assert colours[0][..., 2].max() < 0.8  # Clearly red.


def test_a_reliability_diagram():
    members = np.array([[0, 0], [0, 1], [0, 1], [1, 1.0]])
    report = fq.verify(fq.Samples(members), [0, 0, 1, 1], "brier", thresholds=0.5)
    points = line(plot.reliability(report).axes[0], "forecast").get_xydata()
    assert points.tolist() == [[0, 0], [0.5, 0.5], [1, 1]]


def test_reliability_counts_each_case_of_overlapping_regions_once():
    models, obs = made.archive()
    members, regions = models["a"], {"all": {}, "north": {"lat": slice(30, 60)}}
    report = fq.verify(
        fq.Samples(members), obs, "brier", regions=regions, thresholds=0, weights=None
    )
    chance, happened = (members > 0).mean("member"), made.observed(obs, members) > 0
    for ax, part in zip(plot.reliability(report).axes, ({}, regions["north"]), strict=True):
        groups = happened.sel(part).groupby(chance.sel(part).rename("chance"))
        x, cases = groups.mean()["chance"].values, groups.count().values
        np.testing.assert_allclose(line(ax, "forecast").get_xydata().T, [x, groups.mean()])
        both = (each for each in ax.collections if isinstance(each, LineCollection))
        for bars, independent in zip(both, (cases, np.minimum(cases, 24)), strict=True):
            expected = stats.binom.ppf([[0.05], [0.95]], independent, x) / independent
            np.testing.assert_allclose(np.array(bars.get_segments())[..., 1].T, expected)


def test_a_roc_curve():
    members = np.array([[0, 0], [0, 1], [0, 1], [1, 1.0]])
    report = fq.verify(fq.Samples(members), [0, 0, 1, 1], "roc", thresholds=0.5)
    points = line(plot.roc(report).axes[0], "forecast 0.88").get_xydata()
    assert np.unique(points, axis=0).tolist() == [[0, 0], [0, 0.5], [0.5, 1], [1, 1]]


def test_the_roc_curve_of_a_map_is_that_of_all_its_cases():
    models, obs = made.archive()
    members, obs = models["a"].isel(step=0), obs.where(obs.lat > -60) + 9 * (obs.lon == 0)
    report = fq.verify(fq.Samples(members), obs, "roc", thresholds=1, over="time")
    chance, truth = (members > 1).mean("member").values, made.observed(obs, members).values
    hits, others = chance[truth > 1], chance[truth <= 1]
    area = stats.mannwhitneyu(hits, others).statistic / (hits.size * others.size)
    curve = line(plot.roc(report).axes[0], f"forecast {area:.2f}").get_xydata()
    warned = [[np.mean(each > (k - 0.5) / 7) for each in (others, hits)] for k in range(9)]
    np.testing.assert_allclose(curve, warned, atol=1e-12)


@pytest.mark.parametrize(
    ("units", "label"),
    [
        ("m**3 s**-1", "m³ s⁻¹"),
        ("kg m-2 K-1", "kg m⁻² K⁻¹"),
        ("m2/s^2", "m²/s²"),
        ("t CO2", "t CO2"),
    ],
)
def test_powers_of_units_are_raised(units, label):
    models, obs = made.archive(starts=2)
    report = fq.verify(fq.Samples(models["a"].assign_attrs(units=units)), obs.drop_attrs(), "crps")
    assert plot.scores(report).axes[0].get_ylabel() == f"CRPS ({label})"


def test_variables_with_thresholds_of_their_own():
    models, obs = made.archive()
    members, truth = (xr.Dataset({"t": each, "u": each}) for each in (models["a"], obs))
    report = fq.verify(fq.Samples(members), truth, "brier", thresholds={"t": [0, 1], "u": [2, 3]})
    titles = [ax.get_title("left") for ax in plot.reliability(report, "u_brier").axes]
    assert titles == ["> 2 K", "> 3 K"]
    assert "&gt; 3 K" in plot.page(report)


def test_each_model_has_its_own_histogram():
    low, high = np.array([[1.0, 2, 3]] * 4), np.array([[-1.0, -2]] * 4)
    report = fq.verify({"low": fq.Samples(low), "high": fq.Samples(high)}, np.zeros(4), "rank")
    axes = plot.rank_histogram(report["rank"]).axes
    assert [[bar.get_height() for bar in ax.patches] for ax in axes] == [[1, 0, 0, 0], [0, 0, 1]]
    assert axes[1].get_title("left") == "high"


def test_leads_that_a_model_lacks_are_not_drawn():
    models, obs = made.archive()
    forecasts = {"a": fq.Samples(models["a"]), "b": fq.Samples(models["b"].isel(step=[1]))}
    with pytest.warns(RuntimeWarning, match="left out"):
        report = fq.verify(forecasts, obs, "crps", reference="a")
    assert len(cells(plot.scorecard(report).axes[0])) == 1


def test_every_region_on_an_axis_is_named():
    models, obs = made.archive()
    regions = {f"at {lon:g}": {"lon": lon} for lon in made.LONGITUDES}
    report = fq.verify(fq.Samples(models["a"]), obs, over=..., regions=regions)
    assert [text.get_text() for text in plot.scores(report).axes[0].get_xticklabels()] == [*regions]


def test_more_models_than_panels_are_averaged_with_a_note():
    values = xr.DataArray(np.arange(80.0).reshape(20, 2, 2), dims=("model", "y", "x"))
    ax = plot.field(values).axes[0]
    np.testing.assert_allclose(ax.collections[0].get_array(), values.mean("model"))
    assert ax.texts[0].get_text() == "mean over model"


@pytest.mark.parametrize("picture", [plot.scorecard, plot.scores])
def test_a_picture_of_one_lead_says_which(report, picture):
    ax = picture(report.isel(step=[1])).axes[0]
    assert "lead time 48h" in ax.texts[-1].get_text() + ax.figure.get_supxlabel()


def test_thresholds_at_quantiles_are_not_labelled_as_values():
    models, obs = made.archive()
    limits = obs.quantile([0.5, 0.9], "time")
    report = fq.verify(fq.Samples(models["a"]), obs, "brier", thresholds=limits)
    assert plot.reliability(report).axes[1].get_title("left") == ">t2m (0.9)"


def test_a_scorecard_tells_untested_cells_from_those_that_may_be_chance():
    models, obs = made.archive()
    forecasts = {name: fq.Samples(members) for name, members in models.items()}
    with pytest.warns(RuntimeWarning, match="too few init times"):  # The quarters have 10, 9 and 5.
        report = fq.verify(forecasts, obs, "crps", by="time.quarter", reference="a")
    ax = plot.scorecard(report).axes[0]
    assert [cell.endswith("?") for cell in cells(ax)] == [False] * 2 + [True] * 4


def test_a_scorecard_of_variables_with_different_dimensions():
    models, obs = made.archive()
    both = {
        name: xr.Dataset({"z": x.expand_dims(level=[500, 850]), "t2m": x})
        for name, x in {**models, "obs": obs}.items()
    }
    forecasts = {name: fq.Samples(both[name].isel(step=0)) for name in models}
    report = fq.verify(forecasts, both["obs"], "crps", reference="a")

    def rows(part):
        return [text.get_text() for text in plot.scorecard(part).axes[0].get_yticklabels()]

    assert rows(report) == ["z CRPS, level 500", "z CRPS, level 850", "t2m CRPS"]
    assert rows(report.isel(level=[1])) == ["z CRPS, level 850", "t2m CRPS"]


def test_lines_run_in_order_of_lead_and_never_look_alike():
    models, obs = made.archive()
    backwards = models["a"].isel(step=[1, 0])
    report = fq.verify({f"m{n}": fq.Samples(backwards + n) for n in range(10)}, obs, "bias")
    lines = plot.scores(report).axes[0].lines
    assert lines[0].get_xdata().tolist() == [24, 48]
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 10


def test_scores_show_climatology_where_it_is_the_reference():
    models, obs = made.archive(starts=72)
    report = fq.verify(fq.Samples(models["a"][2:30]), obs, "crps", reference="climatology")
    np.testing.assert_array_equal(
        plot.scores(report).axes[0].lines[1].get_ydata(), report.crps_climatology
    )


def test_the_command_pools_histograms_by_their_cases(tmp_path):
    members = xr.DataArray([[1.0, 2]] * 3 + [[-1.0, -2]], dims=("case", "member"))
    report = fq.verify(fq.Samples(members), np.zeros(4), "rank", by=np.array([0, 0, 0, 1]))
    report.to_netcdf(tmp_path / "r.nc")
    figure, _ = draw(parse(["plot", str(tmp_path / "r.nc"), "-o", "p.png"]).options)
    np.testing.assert_allclose(
        [bar.get_height() for bar in figure.axes[0].patches], [0.75, 0, 0.25]
    )


def test_a_map_of_bias_is_white_at_zero(tmp_path):
    models, obs = made.archive()
    report = fq.verify(fq.Samples(models["a"].isel(step=0) + 5), obs, "bias", over="time")
    report.to_netcdf(tmp_path / "r.nc")
    line = ["plot", str(tmp_path / "r.nc"), "--no-coastlines", "-o", "p.png"]
    largest = float(report.bias.max())
    found = draw(parse(line).options)[0].axes[0].collections[0].get_clim()
    assert found == pytest.approx((-largest, largest))
    with pytest.raises(ValueError, match="limits must rise"):
        draw(parse([*line, "--limits", "2", "1"]).options)


def test_errors(report):
    with pytest.raises(ValueError, match="no 'bias', only crps"):
        plot.scores(report, "bias")
    with pytest.raises(ValueError, match="reference="):
        plot.scorecard(report[["crps"]])
