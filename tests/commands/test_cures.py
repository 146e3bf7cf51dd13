"""Each cure that a command's own errors name is followed, and gives the right result."""

import re

import numpy as np
import pytest
import xarray as xr

from tests.commands import made

X, OTHER, Y = made.ensemble(), made.ensemble(1), made.observations()
SCORE, EPISTEMIC = made.score(X, Y), made.decomposition([X, OTHER])["epistemic"]
FILES = {
    "f": X,
    "o": Y,
    "tas": OTHER.rename("tas"),
    "two": xr.Dataset({"t2m": X, "wind": OTHER}),
    "others": xr.Dataset({"tas": OTHER, "gust": OTHER}),
    "unnamed": xr.Dataset({"a": Y, "b": Y + 1}),
    "odd": X.rename(number="k").assign_coords(k=range(5)),
    "centres": xr.concat([X, OTHER], "centre").assign_coords(centre=["a", "b"]),
    "gaps": X.assign_coords(number=range(5)).reindex(number=range(6)),
}


@pytest.mark.parametrize(
    ("line", "named", "cure", "expected"),
    [
        ("score f.nc --obs unnamed.nc", "--obs-var", "--obs-var a", SCORE),
        ("score odd.nc --obs o.nc", "--member-dim", "--member-dim k", SCORE),
        ("score f.nc --obs o.nc --member-dim x", "must be one of", "--member-dim number", SCORE),
        ("score gaps.nc --obs o.nc --nan-policy raise", "'omit'", "--nan-policy omit", SCORE),
        ("score two.nc --obs o.nc", "--obs-var", "--var t2m", SCORE),
        ("decompose two.nc others.nc", "--var NAME=OTHER", "--var t2m=tas", EPISTEMIC),
        ("decompose centres.nc", "--dim", "--dim centre", EPISTEMIC),
    ],
)
def test_a_flag_cures(fastuq, line, named, cure, expected):
    for name in set(re.findall(r"(\w+)\.nc", line)):
        FILES[name].to_netcdf(f"{name}.nc")
    assert named in fastuq.error(f"{line} -o out.nc")
    fastuq(f"{line} {cure} -o out.nc")
    found = made.read("out.nc")
    made.assert_close(found["score" if "score" in found else "epistemic"], expected)


@pytest.mark.parametrize(
    "line", ["score f.nc --obs o.nc", "calibrate f.nc --obs o.nc --alpha 0.5 --pool lon"]
)
def test_the_memory_that_an_error_asks_for_suffices(fastuq, pair, line):
    amount, unit = re.search(
        r"give --memory ([\d.]+) (\w+)", fastuq.error(f"{line} --memory 9B -o a.nc")
    ).groups()
    fastuq(f"{line} --memory {amount}{unit} -o a.nc")
    fastuq(f"{line} -o b.nc")
    xr.testing.assert_equal(made.read("a.nc"), made.read("b.nc"))


def test_cases_without_dates_are_named_with_dim(fastuq):
    for name, data in (("f", X), ("o", Y)):
        data.drop_vars("time").rename(time="case").to_netcdf(f"{name}.nc")
    line = "calibrate f.nc --obs o.nc --score absolute --alpha 0.5 -o cal.nc"
    assert "--dim" in fastuq.error(line)
    fastuq(f"{line} --dim case")
    fastuq("intervals f.nc --calibration cal.nc -o i.nc")
    margin = np.sort(abs(X.mean("number") - Y), axis=0)[4]
    np.testing.assert_allclose(made.read("i.nc").upper, X.mean("number") + margin)


def test_a_threshold_on_an_ambiguous_time_is_renamed(fastuq):
    x = made.ensemble(step=np.array([1, 2], "m8[D]").astype("m8[ns]"))
    limit = made.field(3, name="limit")
    x.to_netcdf("f.nc"), limit.to_netcdf("l.nc")
    assert "to init_time or to valid_time" in fastuq.error("predict f.nc --above l.nc -o p.nc")
    limit.rename(time="init_time").to_netcdf("l.nc")
    fastuq("predict f.nc --above l.nc -o p.nc")
    made.assert_close(made.read("p.nc").t2m_probability_above[0], (x > limit).mean("number"))
