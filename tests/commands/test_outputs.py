"""What is written, what is said, and what is refused."""

import io
import re
import shlex
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._cli import main
from fastuq._cli.parser import build_parser
from tests.commands import made
from tests.commands.made import assert_close, read

SCORE = "score f.nc --obs o.nc"
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_outputs_inherit_no_packing(fastuq, kind):
    x = xr.DataArray([[280.0, 282.0]], {"time": [0]}, ["time", "number"], "t2m")
    x.attrs.update(valid_range=np.int16([-1000, 1000]), standard_name="air_temperature", units="K")
    packing = {"dtype": "int16", "add_offset": 280.0, "scale_factor": 0.01, "_FillValue": -32767}
    x.to_netcdf("f.nc", encoding={"t2m": packing})
    x.mean("number").drop_attrs().to_netcdf("o.nc")
    fastuq(f"{SCORE} --no-fair -o s.{kind}")
    found = read(f"s.{kind}").score
    assert found.item() == pytest.approx(0.5, abs=1e-12)
    assert not {"add_offset", "valid_range", "standard_name"} & {*found.attrs, *found.encoding}


def test_zarr_2_in_and_3_out(fastuq, pair):
    pair[0].assign_coords(site=("lon", list("abcdef"))).to_zarr("f.zarr", zarr_format=2)
    summary = fastuq("score f.zarr --obs o.nc -o s.zarr")
    assert summary["warnings"] == []
    assert Path("s.zarr/zarr.json").exists()
    assert list(read("s.zarr").site.values) == list("abcdef")


@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_cf_description(fastuq, pair, kind):
    data = pair[0].astype("f4").assign_attrs(grid_mapping="crs").to_dataset()
    data["crs"] = xr.Variable((), 0, {"grid_mapping_name": "latitude_longitude"})
    data["time_bnds"] = ("time", "nv"), data.time.values[:, None] + np.array([-1, 0], "m8[D]")
    data.time.attrs["bounds"], data.attrs["history"] = "time_bnds", "made by a model"
    data.to_netcdf("f.nc", encoding={"time": {"units": "hours since 2024-01-01"}})
    pair[1].astype("f4").to_netcdf("o.nc")
    fastuq(f"{SCORE} -o s.{kind}")
    found = read(f"s.{kind}")
    earlier, latest = found.history.splitlines()
    assert earlier == "made by a model"
    assert re.fullmatch(rf"\d{{4}}-\S+Z fastuq {SCORE} -o s.{kind} .*", latest)
    assert (found.Conventions, found.fastuq_version) == ("CF-1.11", fq.__version__)
    assert found.score.dtype == np.float32
    assert (found.score.units, found.score.rule, found.score.fair) == ("K", "crps", 1)
    assert found[found.score.grid_mapping].grid_mapping_name == "latitude_longitude"
    np.testing.assert_array_equal(found[found.time.bounds], data.time_bnds)
    if kind == "nc":
        with netCDF4.Dataset("s.nc") as file:
            assert "_FillValue" not in file["lat"].ncattrs()


def test_existing_outputs_and_inputs_are_safe(fastuq, pair):
    before = Path("f.nc").read_bytes()
    Path("s.nc").write_text("mine")
    assert "--overwrite" in fastuq.error(f"{SCORE} -o s.nc")
    assert Path("s.nc").read_text() == "mine"
    fastuq(f"{SCORE} -o s.nc --overwrite")
    Path("soft.nc").symlink_to("f.nc")
    Path("hard.nc").hardlink_to("o.nc")
    for name in ("f.nc", "./o.nc", "soft.nc", "hard.nc"):
        assert "input" in fastuq.error(f"{SCORE} -o {name} --overwrite")
    assert Path("f.nc").read_bytes() == before
    pair[0].to_zarr("f.zarr", consolidated=False)
    for name in ("f.zarr", "f.zarr/s.nc"):
        assert "input" in fastuq.error(f"score f.zarr --obs o.nc -o {name} --overwrite")
    Path("notes.zarr/thesis").mkdir(parents=True)
    assert "never replaced" in fastuq.error(f"{SCORE} -o notes.zarr --overwrite")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("score absent.nc --obs o.nc", "absent.nc: no such file"),
        ("score --obs o.nc", "FILE"),
        ("score o.nc --obs o.nc", "o.nc --member-dim"),
        ("score f.nc --obs f.nc", "f.nc observations --obs-var"),
        ("score f.nc --obs f.nc --obs-var t2m", "number --obs-select"),
        (f"{SCORE} --var wind", "f.nc wind t2m"),
        (f"{SCORE} --obs-var wind", "o.nc wind t2m"),
        (f"{SCORE} --mem 1GB", "unrecognized --mem"),
        (f"{SCORE} --memory lots", "--memory"),
        (f"{SCORE} --memory 100B", "f.nc --memory"),
        (f"{SCORE} --rule brier", "brier crps"),
        (f"{SCORE} --rule log", "log"),
        (f"{SCORE} --beta 0.5", "--beta energy"),
        (f"{SCORE} --rule energy --beta 3", "beta"),
        (f"{SCORE} --rule gaussian --gamma -1", "gamma"),
        (f"{SCORE} --marginal", "--vector-dims"),
        (f"{SCORE} --vector-dims level", "level lat"),
        (f"{SCORE} --mean-over number", "--mean-over time"),
        (f"{SCORE} --mu t2m", "--sigma"),
        (f"{SCORE} --fair 2", "--fair"),
        (f"{SCORE} --select lat", "NAME=VALUE"),
        (f"{SCORE} --select level=1", "level lat"),
        (f"{SCORE} --select lat=70:80", "70:80 60.0"),
        (f"{SCORE} --select time=yesterday", "date"),
        (f"{SCORE} --select number=0", "fair"),
        (f"{SCORE} --member-weights 1,2", "--member-weights 5"),
        (f"{SCORE} --obs-select level=1", "--obs-select level lat"),
        (f"{SCORE} --window 6", "--window 6h"),
        (f"{SCORE} --window-from start", "--window"),
        ("decompose f.nc", "f.nc epistemic"),
        ("decompose f.nc --dim number", "f.nc epistemic"),
        ("decompose --model a", "NAME=GLOB"),
        ("decompose --model a=f.nc --model b=f.nc --weights 1,2,3", "weights"),
        ("decompose f.nc --lagged 2", "--lagged lead"),
    ],
)
def test_bad_requests_get_one_line_and_write_nothing(fastuq, pair, line, words):
    message = fastuq.error(f"{line} -o out.zarr")
    assert all(word in message for word in words.split()), message
    assert sorted(path.name for path in Path().iterdir()) == ["f.nc", "o.nc"]


def test_bad_outputs_and_units(fastuq, pair):
    assert ".nc, .zarr or .csv" in fastuq.error(f"{SCORE} -o s.grib")
    assert "no folder" in fastuq.error(f"{SCORE} -o absent/s.nc")
    pair[1].assign_attrs(units="degC").to_netcdf("o.nc")
    assert re.search("K.*degC", fastuq.error(f"{SCORE} -o s.nc"))


def test_damaged_inputs_are_named(fastuq, pair):
    x = made.ensemble(days=200)
    x.to_netcdf("f.nc", encoding={"t2m": {"zlib": True, "chunksizes": (10, 5, 4, 6)}})
    made.observations(days=200).to_netcdf("o.nc")
    whole = Path("f.nc").read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + bytes(2000) + whole[middle + 2000 :]):
        Path(f"{len(damaged)}.nc").write_bytes(damaged)
        message = fastuq.error(f"score {len(damaged)}.nc --obs o.nc -o s.nc --memory 100kB")
        assert f"{len(damaged)}.nc" in message
        assert "corrupt" in message
        assert not list(Path().glob("*s.nc*"))


def test_too_many_pairs_are_refused_before_any_reading(fastuq):
    for name, dims in (("f.nc", {"number": 50, "cell": 2_000_000}), ("o.nc", {"cell": 2_000_000})):
        with netCDF4.Dataset(name, "w") as file:
            for dim, size in dims.items():
                file.createDimension(dim, size)
            file.createVariable("x", "f4", list(dims))
    message = fastuq.error(f"{SCORE} --rule variogram --vector-dims cell -o s.nc")
    assert "pairs" in message


def test_quadrature_counts_towards_the_limit_on_pairs(fastuq):
    ones = (("model", "cell"), np.ones((20_000, 1)))
    xr.Dataset({"mean": ones, "sd": ones}).to_netcdf("n.nc")
    line = "decompose n.nc --mu mean --sigma sd --rule log --estimator bma -o u.nc"
    assert "pairs" in fastuq.error(line)


def test_quiet_debug_and_plain_reports(fastuq, pair):
    pair[1][:-1].to_netcdf("o.nc")
    assert fastuq.raw(f"{SCORE} -o quiet.nc --quiet") == (0, "", "")
    code, out, err = fastuq.raw(f"{SCORE} -o s.nc")
    assert (code, out.count("\n"), err.count("\n")) == (0, 2, 1)
    assert out.startswith("wrote s.nc: score (192 points")
    assert out.endswith("paired t2m with t2m of o.nc, in K\n")
    assert err.startswith("fastuq: warning: ")
    assert "Traceback" in fastuq.raw(f"{SCORE} -o s.nc --debug")[2]
    assert fastuq.raw("score --bogus")[0] == 2


def test_progress_shows_on_a_terminal_only(fastuq, pair, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for flag, shown in (([], True), (["--quiet"], False)):
        monkeypatch.setattr(sys, "stderr", Terminal())
        assert main([*SCORE.split(), "-o", "s.nc", "--overwrite", *flag]) == 0
        assert bool(re.search(r"%\|.*<.*points/s", sys.stderr.getvalue())) == shown


def commands():
    parser = build_parser()
    return parser, parser._subparsers._group_actions[0].choices


def test_every_help_has_examples_that_parse():
    parser, subparsers = commands()
    for name, subparser in {"": parser, **subparsers}.items():
        examples = re.findall(rf"^ +fastuq ({name}.*)$", subparser.format_help(), re.MULTILINE)
        assert examples, name
        for example in examples:
            parser.parse_args(shlex.split(example, comments=True))


def test_many_netcdf_files_on_threads(fastuq, pair):
    for day in range(8):
        pair[0][day : day + 1].to_netcdf(f"day{day}.nc")
    fastuq("score day*.nc --obs o.nc -o s.nc --threads 4 --memory 12kB")
    assert_close(read("s.nc").score, made.score(*pair))


def test_damage_to_a_written_store_shows(fastuq, pair):
    fastuq(f"{SCORE} -o s.zarr")
    for name in ("score", "time"):
        chunk = next(path for path in Path("s.zarr", name, "c").rglob("*") if path.is_file())
        whole = chunk.read_bytes()
        chunk.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
        with pytest.raises(OSError, match=r"s\.zarr.*corrupt"):
            fq.open_forecast("s.zarr").load()
        chunk.write_bytes(whole)
