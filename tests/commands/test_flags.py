"""Sizes, repeated flags, and the other names that flags take for a dimension."""

import argparse
import math
import random
from fractions import Fraction

import pandas as pd
import pytest

from fastuq import conformal
from fastuq._cli import flags
from fastuq._cli.parser import build_parser, shielded
from tests.commands import made
from tests.commands.made import assert_close, read

UNITS = {"B": 1, "k": 10**3, "MB": 10**6, "g": 10**9, "Tb": 10**12, "KiB": 2**10, "Gi": 2**30}


def check_sizes(trials, seed=0):
    """A well-formed size is exact, and any other text gives a size or the one refusal."""
    rng = random.Random(seed)
    pieces = [*"0123456789..  kKmMgGtTiIbBe+-_,\n٣K", "inf", "nan", "9" * 400, "0" * 400]
    for _ in range(trials):
        whole, hundredths = rng.randrange(1, 10**4), rng.randrange(100)
        unit, factor = rng.choice(list(UNITS.items()))
        text = f"{whole}.{hundredths:02}{rng.choice(['', ' '])}{unit}"
        assert flags.size(text) == int((whole + Fraction(hundredths, 100)) * factor), text
        text = "".join(rng.choices(pieces, k=rng.randrange(7)))
        try:
            found = flags.size(text)
        except argparse.ArgumentTypeError:
            continue
        assert 1 <= found < 2**63, text
        assert text.strip()[-1] in "kmgtibKMGTIB", text


def test_fuzzed_sizes():
    check_sizes(3000)


@pytest.mark.parametrize(
    "text", ["", "2", "2.", "0GB", "0.1B", "5i", "5iB", "1e9B", "9" * 400 + "B"]
)
def test_what_is_no_size(text):
    with pytest.raises(argparse.ArgumentTypeError, match="no size"):
        flags.size(text)


@pytest.mark.parametrize("word", ["-1e-3", "-1.E+2", "-.5e1", "-inf", "-2", "-2.5"])
def test_negative_numbers_are_values(fastuq, pair, word):
    fastuq(f"calibrate f.nc --obs o.nc --alpha 0.5 --bounds {word} none -o c.nc")
    lower = conformal.load("c.nc").bounds[0]
    assert (-math.inf if lower is None else lower) == float(word)


def test_negative_lists_and_ranges_are_values(fastuq, pair):
    assert "-10:5" in fastuq.error("score f.nc --obs o.nc --select -10:5 -o s.nc")
    line = "predict f.nc --fit fit.nc --above -0.5,2 -1e3 -o p.nc"
    args = build_parser().parse_args([*map(shielded, line.split())])
    assert args.above == ["-0.5,2", "-1e3"]


def test_a_repeated_flag_wins_and_is_reported(fastuq, pair):
    line = "score f.nc --obs o.nc -o s.nc --overwrite"
    summary = fastuq(f"{line} --fair true --no-fair --memory 1GB --memory 1000MB")
    (warning,) = summary["warnings"]
    assert "--no-fair takes one value" in warning
    assert_close(read("s.nc").score, made.score(*pair, fair=False))
    (warning,) = fastuq(f"{line} -o t.nc")["warnings"]
    assert "s.nc and t.nc; only t.nc" in warning


def test_flags_take_a_dimension_by_any_of_its_names(fastuq):
    x = made.ensemble(days=3, prediction_timedelta=pd.to_timedelta([0, 1], "D"))
    y = made.observations(days=4)
    x.rename(lat="latitude", lon="longitude").to_netcdf("f.nc"), y.to_netcdf("o.nc")
    line = "score f.nc --obs o.nc --overwrite -o s.nc"
    fastuq(f"{line} --mean-over step lon --vector-dims lat --marginal")
    leads = [
        made.score(x.isel(prediction_timedelta=n), y.shift(time=-n)[:3]).sum("lat") for n in (0, 1)
    ]
    assert_close(read("s.nc").score, ((leads[0] + leads[1]) / 2).mean("lon"))


def test_one_level_and_one_member_of_the_observations(fastuq, pair):
    analyses = made.ensemble(7, level=[500, 850])
    analyses.to_netcdf("a.nc")
    fastuq("score f.nc --obs a.nc --obs-select level=850 number=3 -o s.nc")
    y = analyses.sel(level=850, number=3, drop=True)
    assert_close(read("s.nc").score, made.score(pair[0], y))


def test_a_file_of_thresholds_may_be_named_like_a_number_with_units(fastuq, pair):
    forecast, obs = pair
    level = obs.mean("time", keep_attrs=True)
    level.to_netcdf("10yr.nc"), level.to_netcdf("level.nc")
    fastuq("predict f.nc --above 10yr.nc -o p.nc")
    assert_close(read("p.nc").t2m_probability_above.squeeze(), (forecast > level).mean("number"))
    for name in ("10yr", "level"):
        fastuq(f"score f.nc --obs o.nc --threshold-lower {name}.nc -o {name}.zarr")
    assert_close(read("10yr.zarr").score, read("level.zarr").score)
    first, second = (
        fastuq(f"verify f.nc --obs o.nc --event {name}.nc")["results"] for name in ("10yr", "level")
    )
    assert first == second


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("score f.nc --obs o.nc --mu t2m", "--mu goes with --sigma"),
        ("score f.nc --obs o.nc --mixture-dim number", "--mixture-dim goes with --mu"),
        ("score f.nc --obs o.nc --mean-weights none", "--mean-weights goes with --mean-over"),
        ("score f.nc --obs o.nc --window-from start", "--window-from goes with --window"),
        ("score f.nc --obs o.nc --var t2m --vector-vars t2m", "--vector-vars and --var each"),
        ("score f.nc --obs o.nc --at-sites --regrid", "give one"),
        ("score f.nc --obs o.nc --mu t2m --sigma t2m --member-weights 1,2", "needs members"),
        ("calibrate f.nc --obs o.nc --method split --seed 0", "--seed goes with --method"),
        ("calibrate f.nc --obs o.nc --no-own-mass", "--no-own-mass goes with --posterior"),
        ("calibrate f.nc --obs o.nc --posterior t2m", "--posterior goes with --class-dim"),
        ("predict f.nc --above 280 --seed 0", "--seed goes with --members"),
        ("predict f.nc --above 280 --weights heavy", "--weights takes numbers"),
        ("predict f.nc --above 280 --mean-over time", "unrecognized arguments"),
        ("decompose f.nc f.nc --at-sites", "unrecognized arguments"),
    ],
)
def test_flags_that_do_not_go_together(fastuq, pair, line, words):
    code, _, message = fastuq.raw(f"{line} -o out.nc")
    assert code == 2
    assert words in message


@pytest.mark.parametrize("command", ["verify --obs o.nc", "predict --above 280", "decompose"])
def test_a_member_dimension_that_no_model_has_is_refused(fastuq, pair, command):
    line = f"{command} --model a=f.nc --model b=f.nc -o out.nc --member-dim"
    assert "must be one of time, number" in fastuq.error(f"{line} numbr")
    fastuq(f"{line} number")
