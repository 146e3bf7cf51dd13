"""Each cure that an error of `verify`, `merge_reports` or the command names gives the right result.

The forecast has the members 0 and 2, and the observations are 1 and 4 at two stations. So the
errors of the mean are 0 and 3, and the MAE is 1.5.
"""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq

LABELS = {"time": pd.date_range("2020", periods=2), "station": ["a", "b"]}
OBS = xr.DataArray([[1.0, 4]] * 2, LABELS, name="t")
MEMBERS = (0 * OBS + xr.DataArray([0.0, 2], dims="member")).rename("t")
MEAN, X = MEMBERS.mean("member"), fq.Samples(MEMBERS)
BOTH, BOTH_OBS = (xr.Dataset({"t": each, "u": each}) for each in (MEAN, OBS))
MODELS = MEAN.expand_dims(model=["m", "n"])
IS_B = xr.DataArray([False, True], {"station": ["a", "b"]})
CHANCES = fq.probability(X, event=1.5)
UNDATED = MEAN.drop_vars("time").rename(time="case")


def run(forecasts=X, obs=OBS, metrics="mae", **options):
    return fq.verify(forecasts, obs, metrics, **options)


def quantiles(*levels):
    return fq.Quantiles(MEAN.expand_dims(quantile=list(levels)))


def intervals(alpha):
    return xr.Dataset({"lower": MEAN - 1, "upper": MEAN + 1}, attrs={"alpha": alpha})


def days(**options):
    """One report for each day. The second has the options."""
    return [run(fq.Samples(MEMBERS[:1])), run(fq.Samples(MEMBERS[1:], **options))]


# The arguments that fail, the message, the arguments of the cure, and a result with its value.
MAE, MAE_OF_B = ("mae", 1.5), ("mae", 3)
CASES = [
    ({"forecasts": [X, X]}, "name the models in a dict", {"forecasts": {"m": X, "n": X}}, MAE),
    ({"forecasts": {}}, "pass at least one", {}, MAE),
    ({"forecasts": MEMBERS}, r"wrap it, as in Samples\(members\)", {}, MAE),
    (
        {"forecasts": {"m": MEAN, "n": MEAN.rename("u")}, "obs": BOTH_OBS},
        "if they are one quantity, select it",
        {"forecasts": {"m": MEAN, "n": MEAN.rename("u")}, "obs": BOTH_OBS.t},
        MAE,
    ),
    (
        {"forecasts": {"m": BOTH[["t"]], "n": BOTH[["u"]]}},
        "share no variable .* rename them",
        {"forecasts": {"m": BOTH[["t"]], "n": BOTH[["u"]].rename(u="t")}},
        ("t_mae", 1.5),
    ),
    (
        {"forecasts": BOTH},
        "obs must be a Dataset",
        {"forecasts": BOTH, "obs": BOTH_OBS},
        ("u_mae", 1.5),
    ),
    (
        {"forecasts": {"m": BOTH, "n": X}},
        "select that variable",
        {"forecasts": {"m": BOTH.t, "n": X}},
        MAE,
    ),
    (
        {"forecasts": {"all": MODELS}},
        "give each its own name",
        {"forecasts": {"m": MODELS[0], "n": MODELS[1]}},
        MAE,
    ),
    (
        {"forecasts": fq.decompose([X, X]).total},
        "verify the models themselves, with the metric 'uncertainty'",
        {
            "forecasts": dict.fromkeys("mn", fq.Samples(MEMBERS, fair=False)),
            "metrics": "uncertainty",
        },
        ("total", 0.5),
    ),
    (
        {"forecasts": {"m": quantiles(0.1, 0.9), "n": quantiles(0.25, 0.75)}},
        "take them at the same levels with fastuq.quantile",
        {
            "forecasts": {
                "m": quantiles(0.1, 0.9),
                "n": fq.Quantiles(fq.quantile(quantiles(0.25, 0.75), [0.1, 0.9])),
            }
        },
        MAE,
    ),
    (
        {"forecasts": {"m": intervals(0.1), "n": intervals(0.5)}, "metrics": None},
        "verify one level at a time",
        {"forecasts": intervals(0.5), "metrics": None},
        ("interval_score", 6),
    ),
    (
        {"forecasts": CHANCES},
        "choose among brier, rps",
        {"forecasts": CHANCES, "metrics": "brier"},
        ("brier", 0.25),
    ),
    ({"metrics": []}, "name at least one", {}, MAE),
    ({"metrics": "mea"}, "choose among .* mae,", {}, MAE),
    (
        {"metrics": [fq.ThresholdWeighted("crps", 2), fq.ThresholdWeighted("crps", 3)]},
        "verify them separately",
        {"metrics": fq.ThresholdWeighted("crps", 3)},
        ("threshold_weighted_crps", 0.5),
    ),
    (
        {"metrics": "variogram"},
        "give vector_dims=",
        {"metrics": "variogram", "vector_dims": "station"},
        ("variogram", 1.5),
    ),
    (
        {"vector_dims": "station"},
        "for the metrics energy, variogram and gaussian; add one",
        {"forecasts": MEAN, "metrics": "energy", "vector_dims": "station"},
        ("energy", 4.5**0.5),
    ),
    (
        {"metrics": "energy", "vector_dims": "station", "by": IS_B},
        "give them as regions",
        {"forecasts": MEAN, "metrics": "energy", "vector_dims": "station", "regions": {"b": IS_B}},
        ("energy", 3),
    ),
    (
        {"forecasts": fq.Normal(MEAN, 1e-9), "metrics": "energy", "vector_dims": "station"},
        "draw members with `couple`",
        {
            "forecasts": fq.postprocess.couple(fq.Normal(MEAN, 1e-9), X),
            "metrics": "energy",
            "vector_dims": "station",
        },
        ("energy", 4.5**0.5),
    ),
    (
        {"forecasts": fq.Normal(MEAN, 1), "metrics": "rank"},
        "'pit' takes any distribution",
        {"forecasts": fq.Normal(OBS - 9, 1), "metrics": "pit"},
        ("pit", [0] * 9 + [1]),
    ),
    (
        {"metrics": "uncertainty"},
        "verify several together",
        {"forecasts": {"m": MEAN, "n": MEAN}, "metrics": "uncertainty"},
        ("total", 0),
    ),
    ({"by": [IS_B, IS_B]}, "group by it only once", {"by": IS_B}, ("mae", [0, 3])),
    (
        {"by": IS_B.rename("model")},
        "rename the groups",
        {"by": IS_B.rename("kind")},
        ("mae", [0, 3]),
    ),
    ({"regions": {}}, "leave it out", {}, MAE),
    ({"regions": IS_B}, r"pass \{name: mask\}", {"regions": {"b": IS_B}}, MAE_OF_B),
    (
        {"regions": {"b": "station=b"}},
        "write it as {",
        {"regions": {"b": {"station": "b"}}},
        MAE_OF_B,
    ),
    (
        {"regions": {"b": 2 * IS_B}},
        "compare it with a limit",
        {"regions": {"b": 2 * IS_B > 1}},
        MAE_OF_B,
    ),
    ({"regions": {"b": 2 * IS_B}}, "use by=", {"by": 2 * IS_B}, ("mae", [0, 3])),
    (
        {"regions": {"r": {"station": ("a", "b")}}},
        r"or \['a', 'b'\]",
        {"regions": {"r": {"station": ["a", "b"]}}},
        MAE,
    ),
    (
        {"regions": {"r": {"station": ["b", "c"]}}},
        "correct it, or leave it out",
        {"regions": {"r": {"station": ["b"]}}},
        MAE_OF_B,
    ),
    (
        {"regions": {"b": IS_B}, "over": "time"},
        "add them to over=",
        {"regions": {"b": IS_B}, "over": ["time", "station"]},
        MAE_OF_B,
    ),
]


@pytest.mark.parametrize(
    ("wrong", "message", "cure", "result"), CASES, ids=[each[1] for each in CASES]
)
def test_verify(wrong, message, cure, result):
    with pytest.raises((TypeError, ValueError), match=message):
        run(**wrong)
    np.testing.assert_allclose(run(**cure)[result[0]], result[1], rtol=1e-6)


def by_model():
    return [run({"m": MEAN[at], "n": MEAN[at]}) for at in (slice(1), slice(1, 2))]


@pytest.mark.parametrize(
    ("wrong", "message", "cure"),
    [
        (run, "must be a list", lambda: [run()]),
        (lambda: days(fair=False), "give both runs the same fair=", days),
        (lambda: [each.sel(model=["m"]) for each in by_model()], "merge it whole", by_model),
        (
            lambda: [run(UNDATED, OBS.values)] * 2,
            "give the forecasts a coordinate init_time",
            lambda: [
                run(UNDATED.assign_coords(init_time=day), OBS.values) for day in LABELS["time"]
            ],
        ),
    ],
)
def test_merge_reports(wrong, message, cure):
    with pytest.raises((TypeError, ValueError), match=message):
        fq.merge_reports(wrong())
    np.testing.assert_allclose(fq.merge_reports(cure()).mae, 1.5)


ONE, TWO = "f.nc --obs o.nc", "both.nc --obs both_obs.nc"


@pytest.mark.parametrize(
    ("wrong", "message", "cure", "result"),
    [
        ("f.nc", "give the observations with --obs", f"{ONE} --metric mae", MAE),
        (
            "--model m=both.nc --model n=other.nc --obs both_obs.nc",
            "pair them with --var NAME=OTHER",
            "--model m=both.nc --model n=other.nc --obs both_obs.nc --var t=v --metric mae",
            MAE,
        ),
        (
            f"{TWO} --event t=2",
            "give --threshold u=EVENT",
            f"{TWO} --event t=2 --threshold u=2",
            ("u_brier", 0.5),
        ),
        (f"{TWO} --event t=2", "or use --var", f"{TWO} --event t=2 --var t", ("brier", 0.5)),
        (
            f"{ONE} --gamma 1",
            "goes with --metric gaussian",
            f"{ONE} --gamma 1e-6 --metric gaussian",
            ("gaussian", 0.5),
        ),
        (
            f"{ONE} --metric mae --threshold-lower 3",
            "as --metric crps",
            f"{ONE} --metric crps --threshold-lower 3",
            ("threshold_weighted_crps", 0.5),
        ),
        (
            f"{ONE} --reference persistence --confidence high",
            "such as 0.95, or none",
            "--model m=f.nc --model n=f.nc --obs o.nc --reference m --confidence none --metric mae",
            ("mae_skill", 0),
        ),
        (
            f"{ONE} --region station=b",
            "write NAME:COORDINATE=LABELS",
            f"{ONE} --region r:station=b --metric mae",
            MAE_OF_B,
        ),
        (
            f"{ONE} --region both",
            "or both: for all points",
            f"{ONE} --region both: --metric mae",
            MAE,
        ),
        (
            f"{ONE} --region r:station=a,station=b",
            "name each coordinate once",
            f"{ONE} --region r:station=a,b --metric mae",
            MAE,
        ),
        (
            f"{ONE} --regions r:station=b",
            "--region a selection",
            f"{ONE} --region r:station=b --metric mae",
            MAE_OF_B,
        ),
        (
            f"{ONE} --weights equal",
            "area, none or a file",
            f"{ONE} --weights w.nc --metric mae",
            MAE_OF_B,
        ),
    ],
)
def test_command(fastuq, wrong, message, cure, result):
    files = {
        "f": MEMBERS,
        "o": OBS,
        "both": BOTH,
        "both_obs": BOTH_OBS,
        "w": IS_B.rename("w") * 1.0,
    }
    for name, data in (files | {"other": MEAN.rename("v")}).items():
        data.to_netcdf(f"{name}.nc")
    assert message in fastuq.error(f"verify {wrong}")
    assert fastuq(f"verify {cure}")["results"][0][result[0]] == pytest.approx(result[1])


def test_the_memory_that_a_report_asks_for_is_enough(fastuq):
    MEMBERS.to_netcdf("f.nc")
    OBS.to_netcdf("o.nc")
    line = f"verify {ONE} --metric mae,roc,brier --event 1 2 3 --over time --memory"
    size = fastuq.error(f"{line} 1kB").partition("--memory ")[2].partition(";")[0]
    assert fastuq(f"{line} {size.replace(' ', '')}")["results"][-1]["mae"] == 3
