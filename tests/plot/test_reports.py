"""Pictures of reports hold the reports' numbers."""

import numpy as np
import pytest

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


def test_errors(report):
    with pytest.raises(ValueError, match="no 'bias', only crps"):
        plot.scores(report, "bias")
    with pytest.raises(ValueError, match="reference="):
        plot.scorecard(report[["crps"]])
