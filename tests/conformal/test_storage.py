"""Saved calibrations reload exactly, old files keep opening, and bad ones are refused."""

import json
import pickle
import pickletools
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, load
from tests.conformal import format1, format2, format3
from tests.conformal.cases import SCORES, archive, simulate
from tests.conformal.test_coverage import Backwards, Overshoot


@pytest.fixture
def path(tmp_path):
    return shutil.copy(format1.FOLDER / "split.nc", tmp_path / "cal.nc")


@pytest.mark.parametrize("kind", [Split, EpicScore, Adaptive])
@pytest.mark.parametrize("score", [*SCORES, "auto"])
def test_every_score_reloads_to_identical_regions(path, kind, score):
    (forecast, obs), groups = simulate(score, (200, 3), 0), np.arange(200) % 2
    calibrator = kind(score, alpha=0.18).fit(forecast, obs, dim=0, groups=groups)
    calibrator.save(path)
    expected = calibrator.predict(forecast, groups=groups)
    for copy in (load(path), pickle.loads(pickle.dumps(calibrator))):
        assert repr(copy) == repr(calibrator)
        for found, wanted in zip(copy.predict(forecast, groups=groups), expected, strict=True):
            assert_array_equal(found, wanted)


def test_the_discrete_route_reloads(path):
    (forecast, obs), (posterior, _) = simulate("aps", (50,), 0), simulate("aps", (50,), 1)
    calibrator = EpicScore("aps").fit(forecast, obs, dim=0, posterior=posterior)
    calibrator.save(path)
    found, wanted = (c.predict(forecast, posterior=posterior) for c in (load(path), calibrator))
    assert_array_equal(found.included, wanted.included)


def stations(data):
    listed = data.stack(station=["lat", "lon"]).reset_index("station")
    return listed.assign_coords(station=list("abcdefghijkl"))


def projected(data):
    lat, lon = xr.broadcast(data.lat, data.lon)
    places = {"latitude": (("y", "x"), lat.values), "longitude": (("y", "x"), lon.values)}
    return data.drop_vars(["lat", "lon"]).rename(lat="y", lon="x").assign_coords(places)


def stacked(data):
    return data.stack(point=["lat", "lon"])


def without_leap_days(data):
    time = xr.date_range("2020-01-01", periods=data.time.size, calendar="noleap", use_cftime=True)
    return data.assign_coords(time=time)


@pytest.mark.parametrize("kind", [EpicScore, Adaptive])
@pytest.mark.parametrize("shaped", [stations, projected, stacked, without_leap_days])
def test_labels_survive(path, kind, shaped):
    members, obs = map(shaped, archive())
    calibrator = kind().fit(fq.Samples(members), obs, dim="time")
    calibrator.save(path)
    loaded, new = load(path), members[:3]
    expected = calibrator.predict(fq.Samples(new))
    xr.testing.assert_identical(loaded.predict(fq.Samples(new)), expected)
    if kind is Adaptive:
        assert (loaded.update(expected, obs).counts == calibrator.counts).all()
    if shaped is projected:
        with pytest.raises(ValueError, match="latitude"):
            loaded.predict(fq.Samples(new.assign_coords(latitude=new.latitude + 1)))


def test_a_stored_grid_is_matched_by_label(path):
    forecast, _, keywords = format1.new("split")
    mu, sigma, groups = (x[:, 1, ::-1] for x in (forecast.mu, forecast.sigma, keywords["groups"]))
    found = load(path).predict(fq.Normal(mu, sigma), groups=groups)
    assert_array_equal(found.upper, load(path).predict(forecast, **keywords).upper[:, 1, ::-1])
    for change, message in [
        (lambda x: x.assign_coords(lat=[1, 2]), "lat"),
        (lambda x: x.assign_coords(height=10.0), "height"),
        (lambda x: x.assign_attrs(units="mm"), "'m'.*'mm'"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(path).predict(fq.Normal(change(mu), change(sigma)), groups=change(groups))


@pytest.mark.parametrize("name", format1.CASES)
def test_format_1_opens_for_ever(name, path):
    forecast, _, keywords = format1.new(name)
    calibrator = load(format1.FOLDER / f"{name}.nc")
    found = calibrator.predict(forecast, **keywords)
    recorded = np.loadtxt(format1.FOLDER / f"{name}.txt")
    assert_allclose(found.to_dataframe().filter(regex="lower|upper"), recorded, rtol=1e-8)
    calibrator.save(path)
    xr.testing.assert_identical(load(path).predict(forecast, **keywords), found)


def test_format_1_remembers_its_updates():
    calibrator, (forecast, obs, keywords) = (
        load(format1.FOLDER / "adaptive.nc"),
        format1.new("adaptive"),
    )
    issued, before = calibrator.predict(forecast, **keywords), calibrator.thresholds
    xr.testing.assert_identical(calibrator.update(issued.isel(time=[1, 2]), obs).thresholds, before)
    with pytest.raises(ValueError, match="older"):
        calibrator.update(issued, obs)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(path, kept):
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match=r"cal\.nc is truncated"):
        load(path)


def test_a_flipped_bit_in_a_threshold(path):
    content = bytearray(path.read_bytes())
    content[content.index(load(path).thresholds.values.tobytes()) + 6] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("kind", [EpicScore, fq.postprocess.Emos])
def test_every_zeroed_sector_is_an_error(path, kind):
    members, obs = map(stations, archive(30))
    kind().fit(fq.Samples(members), obs, dim="time").save(path)
    content, opened = path.read_bytes(), load if kind is EpicScore else fq.postprocess.load
    assert xr.load_dataset(path).attrs["method"] == kind.__name__.lower()
    for start in range(512, len(content), 512):
        if any(sector := content[start : start + 512]):
            path.write_bytes(content[:start] + bytes(len(sector)) + content[start + 512 :])
            with pytest.raises(ValueError, match=r"damaged.*checksum is wrong.*restore it"):
                opened(path)


def test_a_file_that_another_program_changed_opens(path):
    load(path).save(path)
    with netCDF4.Dataset(path, "a") as file:
        file.comment = "checked"
    xr.testing.assert_identical(load(path).thresholds, load(format1.FOLDER / "split.nc").thresholds)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.setncattr("fastuq_calibration_format", 4), "newer.*upgrade"),
        (lambda file: file.delncattr("fastuq_calibration_format"), "not a fastuq calibration"),
        (lambda file: file.renameVariable("conformal_threshold", "x"), "incomplete"),
        (lambda file: file.setncattr("method", "other"), "incomplete"),
        (lambda file: file.setncattr("layout", "{"), "incomplete"),
    ],
)
def test_foreign_newer_and_altered_files(path, change, message):
    with netCDF4.Dataset(path, "a") as file:
        change(file)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("NetCDF: HDF error")

    calibrator, before = load(path), path.read_bytes()
    monkeypatch.setattr(xr.Dataset, "dump_to_store", fail)
    with pytest.raises(OSError, match="cannot write"):
        calibrator.save(path)
    with pytest.raises(IsADirectoryError):
        calibrator.save(path.parent)
    with pytest.raises(FileNotFoundError, match="no folder"):
        calibrator.save(path.parent / "absent" / "cal.nc")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_users_objects_are_never_stored(path):
    forecast, obs = simulate("cqr", (200,), 0)
    calibrator = Split(Overshoot()).fit(forecast, obs, dim=0)
    calibrator.save(path)
    assert_array_equal(
        load(path, score=Overshoot()).predict(forecast), calibrator.predict(forecast)
    )
    with pytest.raises(ValueError, match=r"load\(path, score="):
        load(path)
    with pytest.raises(TypeError, match="cannot be stored"):
        EpicScore(model=Backwards()).fit(forecast, obs, dim=0).save(path)


@pytest.mark.parametrize("name", format2.CASES)
def test_format_2_opens_for_ever(name, path):
    forecast, _, keywords = format2.new(name)
    calibrator = load(format2.FOLDER / f"{name}.nc")
    found = calibrator.predict(forecast, **keywords)
    assert_allclose(format2.values(found), np.loadtxt(format2.FOLDER / f"{name}.txt"), rtol=1e-8)
    calibrator.save(path)
    xr.testing.assert_identical(load(path).predict(forecast, **keywords), found)
    assert xr.load_dataset(path).attrs["fastuq_calibration_format"] == 3


@pytest.mark.parametrize("name", format3.CASES)
def test_format_3_opens_for_ever(name, path):
    forecast, _, keywords = format3.new()
    calibrator = load(format3.FOLDER / f"{name}.nc")
    found = calibrator.predict(forecast, **keywords)
    assert_allclose(format2.values(found), np.loadtxt(format3.FOLDER / f"{name}.txt"), rtol=1e-8)
    calibrator.save(path)
    xr.testing.assert_identical(load(path).predict(forecast, **keywords), found)
    assert xr.load_dataset(path).attrs["fastuq_calibration_format"] == 3


def test_automatic_choices_are_stored_with_what_was_chosen(path):
    rain = np.maximum(np.random.default_rng(0).normal(size=(2, 50)), 0)
    Split().fit(*rain, dim=0).save(path)
    attrs, loaded = xr.load_dataset(path).attrs, load(path)
    assert attrs["fastuq_calibration_format"] == 3
    assert json.loads(attrs["options"]) == {"score": "absolute", "alpha": 0.1, "bounds": [0, None]}
    assert (loaded.score, loaded.bounds, loaded.predict(0.0).lower) == ("auto", "auto", 0)
    assert loaded.fit(fq.Normal(rain[0] - 1, 1), rain[1] - 1, dim=0).thresholds.shape == (2,)


def test_format_1_is_updated(path):
    forecast, _, keywords = format1.inputs("adaptive", np.array([203]))
    calibrator = load(format1.FOLDER / "adaptive.nc")
    issued = calibrator.predict(forecast, **keywords)
    calibrator.update(issued, issued.upper.copy(data=issued.upper.values + 0.1)).save(path)
    sigma = xr.load_dataset(format1.FOLDER / "adaptive.nc").conformal_scale
    moved = load(path).predict(forecast, **keywords).upper - issued.upper
    assert_allclose(moved[0], 0.1 * sigma * 0.95)
    assert xr.load_dataset(path).attrs["fastuq_calibration_format"] == 3


def test_pickles_of_version_0_1():
    """The file holds a Split, an EpicScore with `Backwards`, and an Adaptive, and their regions."""
    new = fq.Normal(np.array([0.0, 1]), np.array([1.0, 2]))
    pickled = fq.conformal.load_pickle(format1.FOLDER.with_name("version_0_1.pickle"))
    for calibrator, regions in pickled:
        assert_allclose(calibrator.predict(new), regions, rtol=1e-10)
    assert calibrator.update(calibrator.predict(new), [0, 0], case=[2, 3]).counts == 203


def test_pickles_of_version_0_2():
    """The file holds the three default calibrators and three more, each with its regions. The
    adaptive ones also have their regions after the update below."""
    new = fq.Normal(np.array([0.0, 1]), np.array([1.0, 2]))
    pickled = fq.conformal.load_pickle(format1.FOLDER.with_name("version_0_2.pickle"))
    assert len(pickled) == 6
    for calibrator, regions, updated in pickled:
        assert_allclose(calibrator.predict(new), regions, rtol=1e-10)
        assert "auto" not in repr(calibrator)
        if isinstance(calibrator, Adaptive):
            calibrator.update(regions, [9, 1], case=[2, 3])
            assert_allclose(calibrator.predict(new), updated, rtol=1e-10)


def test_a_pickle_of_format_3():
    """The file holds an Adaptive after one update, and its regions."""
    calibrator, regions = pickle.loads((format3.FOLDER / "adaptive.pickle").read_bytes())
    assert_allclose(calibrator.predict(np.array([0.0, 1])), regions, rtol=1e-10)


@pytest.mark.parametrize("name", ["Intervals", "Unions", "LabelSets"])
def test_pickled_results_of_version_0_1_find_their_class(name, path):
    reference = f"cfastuq.conformal._regions\n{name}\n.".encode()
    path.write_bytes(reference)
    assert fq.conformal.load_pickle(path) is getattr(fq.conformal, name)


def test_each_variable_keeps_its_own_labels(path):
    values = np.arange(60.0).reshape(20, 3)
    a, b = (xr.DataArray(values, {dim: [5, 6, 7]}, ("time", dim)) for dim in "xy")
    fields = xr.Dataset({"a": a, "b": b, "c": 2 * b})
    Split().fit(0 * fields, fields, dim="time").save(path)
    for name, part in load(path).variables.items():
        xr.testing.assert_equal(part.thresholds, fields[name].isel(time=18))


def test_a_score_object_survives_a_pickle():
    forecast, obs = simulate("cqr", (50,), 0)
    calibrator = Split(Overshoot()).fit(forecast, obs, dim=0)
    copy = pickle.loads(pickle.dumps(calibrator))
    assert_array_equal(copy.predict(forecast), calibrator.predict(forecast))


@pytest.mark.parametrize("version", ["0_1", "0_2"])
def test_a_new_pickle_names_only_the_public_loader(version):
    """The old pickles' calibrators serve as cases, since one has a model of the user's own."""
    new = fq.Normal(np.array([0.0, 1]), np.array([1.0, 2]))
    old = fq.conformal.load_pickle(format1.FOLDER.with_name(f"version_{version}.pickle"))
    for calibrator, regions, *_ in old:
        pickled = pickle.dumps(calibrator)
        names = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
        assert {name for name in names if name.startswith("fastuq")} == {"fastuq.conformal"}
        assert_allclose(pickle.loads(pickled).predict(new), regions, rtol=1e-10)


@pytest.mark.parametrize("name", format2.CASES)
def test_labelled_calibrators_survive_a_pickle(name):
    forecast, _, keywords = format2.new(name)
    calibrator = load(format2.FOLDER / f"{name}.nc")
    again = pickle.loads(pickle.dumps(calibrator))
    assert repr(again) == repr(calibrator)
    xr.testing.assert_identical(
        *(each.predict(forecast, **keywords) for each in (again, calibrator))
    )


def test_an_unfitted_calibrator_survives_a_pickle():
    assert repr(pickle.loads(pickle.dumps(Adaptive(alpha=0.2)))) == repr(Adaptive(alpha=0.2))


def test_a_score_object_that_the_file_does_not_need(path):
    forecast, obs = simulate("cqr", (50,), 0)
    calibrator = Split("cqr").fit(forecast, obs, dim=0)
    calibrator.save(path)
    with pytest.raises(ValueError, match="the score 'cqr'; drop score="):
        load(path, score=Overshoot())
    assert_array_equal(load(path).predict(forecast), calibrator.predict(forecast))
