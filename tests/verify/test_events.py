"""The metrics of events, against other libraries and plain loops."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._scores.forecasts import Probabilities
from tests.verify import made
from tests.verify.made import assert_same, mean


@pytest.fixture(scope="module")
def pair():
    """Values in halves, so that many lie on a threshold."""
    models, obs = made.archive()
    x, obs = (each.copy(data=np.round(2 * each.values) / 2) for each in (models["a"], obs))
    return x, obs, made.observed(obs, x)


def flat(*fields):
    """The first lead's values, and then their area weights."""
    fields = xr.broadcast(*fields, np.cos(np.deg2rad(fields[0].lat)))
    return [each.isel(step=0).values.ravel() for each in fields]


@pytest.mark.parametrize(
    ("event", "holds"),
    [
        (">=0.5K", lambda v: v >= 0.5),
        ("<0 K", lambda v: v < 0),
        ("<=500 mK", lambda v: v <= 0.5),
        (">-1K and <=1K", lambda v: (v > -1) & (v <= 1)),
    ],
)
def test_events_have_a_comparison_and_units(pair, event, holds):
    x, obs, y = pair
    table = fq.verify(fq.Samples(x, fair=False), obs, "brier", thresholds=event)
    assert_same(table.brier, mean((holds(x).mean("member") - holds(y)) ** 2))


@pytest.mark.parametrize("kind", ["members", "gaps", "per cent"])
def test_roc_matches_scikit_learn(pair, kind):
    sklearn = pytest.importorskip("sklearn.metrics")
    x, obs, y = pair
    if kind == "gaps":
        obs, y = obs.where(obs.lat < 60), y.where(y.lat < 60)
    chance, forecast = (x > 0.5).mean("member"), fq.Samples(x)
    if kind == "per cent":
        chance = (100 / (1 + np.exp(-x.mean("member")))).round().assign_attrs(units="%")
        forecast = Probabilities(chance, event=">0.5K")
    table = fq.verify(forecast, obs, "roc", thresholds=">0.5K").isel(step=0)
    chance, value, weight = flat(chance, y)
    chance, happened, weight = (each[value == value] for each in (chance, value > 0.5, weight))
    area = sklearn.roc_auc_score(happened, chance, sample_weight=weight)
    assert table.roc_area == pytest.approx(area, rel=1e-12)
    curve = sklearn.roc_curve(happened, chance, sample_weight=weight, drop_intermediate=False)
    ours = np.stack([table.roc_false_alarm_rate, table.roc_hit_rate], axis=1)
    np.testing.assert_allclose(np.unique(ours, axis=0), np.stack(curve[:2], axis=1), atol=1e-12)

    rate = np.average(happened, weights=weight)
    for cost in table.cost_ratio.values:
        paid = min(
            np.average(np.where(chance >= least, cost, happened), weights=weight)
            for least in (*np.unique(chance), np.inf)
        )
        value = (min(cost, rate) - paid) / (min(cost, rate) - rate * cost)
        assert table.economic_value.sel(cost_ratio=cost) == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("members", [1, 4, 7])
def test_contingency_matches_scores(pair, members):
    categorical = pytest.importorskip("scores.categorical")
    x, obs, y = pair
    x = x.isel(member=slice(members))
    table = fq.verify(fq.Samples(x), obs, "contingency", thresholds=">=1K", weights=None)
    warned = (x >= 1).mean("member") >= 0.5
    theirs = categorical.BinaryContingencyManager(warned * 1.0, (y >= 1) * 1.0)
    theirs = theirs.transform(preserve_dims=["step"])
    assert_same(table.hit_rate, theirs.hit_rate())
    assert_same(table.false_alarm_ratio, theirs.false_alarm_ratio())
    assert_same(table.frequency_bias, theirs.frequency_bias())
    assert_same(table.ets, theirs.equitable_threat_score())
    assert_same(table.sedi, theirs.symmetric_extremal_dependence_index())


@pytest.mark.parametrize("fair", [True, False])
@pytest.mark.parametrize("others", [[], ["brier"]])
def test_rps_matches_xskillscore_and_has_a_skill(fair, others):
    xskillscore = pytest.importorskip("xskillscore")
    models, obs = made.archive()
    edges, y = [-0.4, 0.1, 0.6], made.observed(obs, models["a"])
    forecasts = {name: fq.Samples(x, fair=fair) for name, x in models.items()}
    table = fq.verify(
        forecasts, obs, ["rps", *others], thresholds=edges, weights=None, reference="a"
    ).sel(model="b")
    a, b = (
        xskillscore.rps(y, x, np.array(edges), dim=["time", "lat", "lon"], fair=fair)
        for x in models.values()
    )
    assert_same(table.rps, b)
    assert_same(table.rps_skill, 1 - b / a)
    assert ((table.rps_skill_lower < table.rps_skill) & (table.rps_skill < 0)).all()


def test_each_variable_may_have_its_own_events(pair):
    x, obs, y = pair
    both, truth = (xr.Dataset({"t2m": each, "tp": 2 * each}) for each in (x, obs))

    def report(part, thresholds):
        forecast = fq.Samples(both.isel(time=part), fair=False)
        return fq.verify(forecast, truth, ["brier", "roc"], thresholds=thresholds)

    for thresholds in ({"t2m": 1.0, "tp": 3.0}, {"t2m": [1.0], "tp": [3.0, 4.0]}):
        table = fq.merge_reports([report(part, thresholds) for part in (slice(9), slice(9, None))])
        last = table.isel(t2m_threshold=0, tp_threshold=0) if table.tp_threshold.ndim else table
        assert_same(last.t2m_brier, mean(((x > 1).mean("member") - (y > 1)) ** 2))
        assert_same(last.tp_brier, mean(((x > 1.5).mean("member") - (y > 1.5)) ** 2))
    with pytest.raises(ValueError, match="differ in the events"):
        fq.merge_reports([report(slice(9), "<1"), report(slice(9, None), ">1")])


def test_probabilities_are_verified_as_their_members_are(fastuq, pair):
    x, obs, _ = pair
    events, members = [">=0.5K", "<-1K"], fq.Samples(x, fair=False)
    chances = fq.probability(members, event=events)
    expected = fq.verify(members, obs, ["brier", "roc"], thresholds=events)
    for given in (chances, chances.to_dataset(name="t2m_probability")):
        table = fq.verify(given, obs)
        for name in ("brier", "roc_area"):
            assert_same(table[name if given is chances else f"t2m_{name}"], expected[name])
    both = fq.verify({"members": members, "chances": chances}, obs, thresholds="<-1K")
    np.testing.assert_allclose(both.brier, [expected.brier[:, 1]] * 2)
    with pytest.raises(ValueError, match="no probability of"):
        fq.verify(chances, obs, thresholds=">3K")
    with pytest.raises(ValueError, match="cannot give the metric 'crps'"):
        fq.verify(chances, obs, "crps")

    chances.rename("t2m_probability").to_netcdf("p.nc")
    xr.Dataset({"t2m": obs, "other": obs + 1}).to_netcdf("o.nc")
    rows = pd.DataFrame(fastuq("verify p.nc --obs o.nc")["results"])
    np.testing.assert_allclose(rows.brier, expected.brier.values.ravel())
