"""Each cure that an error of the pictures names gives the picture of the right numbers."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq import plot
from tests.commands.conftest import fastuq  # noqa: F401
from tests.verify import made


@pytest.fixture(scope="module")
def archive():
    models, obs = made.archive(starts=12)
    return models["a"], obs, made.observed(obs, models["a"])


def drawn(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_ydata()


def test_a_result_is_found_by_its_name_its_variable_or_both(archive):
    x, obs, y = archive
    forecast, truth = (xr.Dataset({"t": each, "u": 2 * each}) for each in (x, obs))
    report = fq.verify(fq.Samples(forecast), truth, ["crps", "bias"])
    with pytest.raises(ValueError, match=r"no 'v', only crps, bias, members, count, for t, u$"):
        plot.scores(report, "v")
    for name, factor in (("crps", 1), ("u", 2), ("u_crps", 2)):
        found = drawn(plot.scores(report, name).axes[0], "forecast")
        np.testing.assert_allclose(found, factor * made.mean(made.crps(x, y)))


def test_a_picture_names_what_the_report_must_have(archive):
    x, obs, y = archive
    report = fq.verify(fq.Samples(x), obs)
    with pytest.raises(ValueError, match="verify with the metric roc"):
        plot.roc(report)
    with pytest.raises(ValueError, match="verify with reference="):
        plot.scorecard(report)
    report = fq.verify(y, obs, ["roc", "mae"], thresholds=0, reference="persistence")
    assert drawn(plot.roc(report).axes[0], "forecast 1.00").tolist() == [1, 1, 0]
    assert drawn(plot.scores(report, "economic_value").axes[1], "forecast") == pytest.approx(1)
    assert plot.scorecard(report).axes[0].texts[0].get_text().startswith("+100")


def test_too_many_panels_are_cured_by_selecting(archive):
    x, obs, y = archive
    regions = {f"r{number}": {"lat": slice(0, 90)} for number in range(17)}
    report = fq.verify(fq.Samples(x), obs, "crps", regions=regions)
    with pytest.raises(ValueError, match=r"17 panels.* with \.sel"):
        plot.scores(report)
    found = drawn(plot.scores(report.sel(region="r3")).axes[0], "forecast")
    np.testing.assert_allclose(found, made.mean(made.crps(x, y).sel(lat=slice(0, 90))))


@pytest.mark.parametrize(
    ("wrong", "message", "cure", "kind"),
    [
        ("r.nc --obs o.nc", "leave out --obs", "r.nc", "scores"),
        ("r.nc --kind width", "leave it out", "r.nc", "scores"),
        ("f.nc --kind rank", "add --obs FILE", "f.nc --kind rank --obs o.nc", "rank"),
        ("o.nc --kind map --obs o.nc", "leave out --obs", "o.nc --kind map", "map"),
        ("i.nc --obs o.nc", "add --alpha", "i.nc --obs o.nc --alpha 0.2", "coverage"),
        ("i.nc --kind plume", "--select", "i.nc --kind plume --select lat=0 lon=0", "plume"),
    ],
)
def test_command(fastuq, archive, wrong, message, cure, kind):  # noqa: F811
    x, obs, _ = archive
    intervals = xr.Dataset({"lower": obs - 1, "upper": obs + 1})
    for name, data in {
        "f": x,
        "o": obs,
        "i": intervals,
        "r": fq.verify(fq.Samples(x), obs),
    }.items():
        data.to_netcdf(f"{name}.nc")
    assert message in fastuq.error(f"plot {wrong} --no-coastlines -o p.svg")
    assert fastuq(f"plot {cure} --no-coastlines -o p.svg")["kind"] == kind
