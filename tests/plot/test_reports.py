"""Pictures of reports hold the reports' numbers."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq import plot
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


def test_scores_have_a_line_for_each_model_and_a_panel_for_each_region(report):
    north, south = plot.scores(report, "crps").axes
    assert (north.get_title("left"), south.get_title("left")) == ("north", "south")
    assert north.lines[1].get_xdata().tolist() == [24, 48]
    np.testing.assert_array_equal(
        north.lines[1].get_ydata(), report.crps.sel(model="$b", region="north")
    )


def test_a_scorecard_marks_only_real_differences(report):
    ax = plot.scorecard(report, ["crps"]).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["crps, north", "crps, south"]
    np.testing.assert_array_equal(ax.images[0].get_array(), report.crps_skill.sel(model="$b").T)
    marks = {each.get_label(): each.get_offsets().tolist() for each in ax.collections}
    assert marks == {"better": [], "worse": [[0, 0], [1, 0]]}


def test_a_reliability_diagram_pools_the_leads():
    members = np.array([[0, 0], [0, 1], [0, 1], [1, 1.0]])
    report = fq.verify(fq.Samples(members), [0, 0, 1, 1], "brier", thresholds=0.5)
    assert plot.reliability(report).axes[0].lines[1].get_xydata().tolist() == [
        [0, 0],
        [0.5, 0.5],
        [1, 1],
    ]


def test_each_model_has_its_own_histogram():
    low, high = np.array([[1.0, 2, 3]] * 4), np.array([[-1.0, -2]] * 4)
    report = fq.verify({"low": fq.Samples(low), "high": fq.Samples(high)}, np.zeros(4), "rank")
    axes = plot.rank_histogram(report["rank"]).axes
    assert [[bar.get_height() for bar in ax.patches] for ax in axes] == [[1, 0, 0, 0], [0, 0, 1]]
    assert axes[1].get_title("left") == "Rank histogram, high"


def test_leads_that_a_model_lacks_are_not_drawn():
    models, obs = made.archive()
    forecasts = {"a": fq.Samples(models["a"]), "b": fq.Samples(models["b"].isel(step=[1]))}
    with pytest.warns(RuntimeWarning, match="left out"):
        report = fq.verify(forecasts, obs, "crps", reference="a")
    (ax, _) = plot.scorecard(report).axes
    assert ax.images[0].get_array().shape == (1, 1)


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


def test_errors(report):
    with pytest.raises(ValueError, match="no 'bias', only crps"):
        plot.scores(report, "bias")
    with pytest.raises(ValueError, match="reference="):
        plot.scorecard(report[["crps"]])
