"""What programs written against version 0.1 rely on, beyond names and numbers."""

import pickle

import pytest

import fastuq as fq
from fastuq import conformal, diagnostics

ITEMS = {
    fq.Decomposition: "total aleatoric epistemic",
    conformal.Metrics: "coverage width interval_score below above correlation "
    "size_stratified_coverage outlier_coverage width_ratio count infinite",
    conformal.Intervals: "lower upper",
    conformal.LabelSets: "included defined",
    conformal.Unions: "lower upper",
    diagnostics.RetentionCurve: "retained loss oracle random area",
    diagnostics.SpreadSkill: "spread rmse ratio count",
}


@pytest.mark.parametrize("result", ITEMS)
def test_named_tuples_keep_their_items(result):
    assert result._fields == tuple(ITEMS[result].split())


def test_metrics_unpack_and_pickle():
    metrics = pickle.loads(pickle.dumps(conformal.evaluate(([0, 1], [0, 4]), 0, alpha=0.1)))
    coverage, width, *_, count, infinite = metrics
    assert (coverage, width, count, infinite, metrics.collapsed) == (0.5, 1.5, 2, 0, 1)
