"""Saved fits."""

import subprocess
import sys

import netCDF4
import numpy as np
import pytest

import fastuq as fq
from fastuq import conformal, postprocess
from tests.postprocess import format1, format2, histories


@pytest.mark.parametrize("name", format1.CASES)
def test_format_1_gives_the_forecasts_that_it_gave(name):
    model = postprocess.load(format1.FOLDER / f"{name}.nc")
    expected = np.loadtxt(format1.FOLDER / f"{name}.txt").ravel()
    np.testing.assert_allclose(format1.parameters(model, name), expected, rtol=1e-10)


def test_format_2_gives_the_forecasts_that_it_gave():
    found = format2.parameters(postprocess.load(format2.FOLDER / "chosen.nc"))
    np.testing.assert_allclose(found, np.loadtxt(format2.FOLDER / "chosen.txt"), rtol=1e-10)


def test_pickles_of_version_0_2():
    """The file holds a fit on roots with refits, and its 0.9 quantiles for the members below."""
    model, expected = conformal.load_pickle(format1.FOLDER.with_name("version_0_2.pickle"))
    found = model.predict_refits(fq.Samples(np.array([[0.0, 1, 2], [3, 5, 9]])))
    np.testing.assert_allclose(fq.quantile(found, 0.9), expected, rtol=1e-10)


def test_files_that_other_programs_have_touched(tmp_path):
    path, model = tmp_path / "fit.nc", postprocess.load(format1.FOLDER / "rain.nc")
    model.save(path)
    with netCDF4.Dataset(path, "a") as file:
        file.comment = "checked"
    padded = (format1.FOLDER / "rain.nc").read_bytes() + bytes(500)
    for content in (path.read_bytes(), padded):
        path.write_bytes(content)
        np.testing.assert_array_equal(postprocess.load(path).coefficients, model.coefficients)


def test_format_1_takes_noise_under_the_root_for_0():
    model = postprocess.load(format1.FOLDER / "rain.nc")
    forecast, _, keywords = format1.inputs("rain", np.arange(200, 230))
    noisy = fq.Samples(forecast.values.where(forecast.values > 0, -2e-5))
    assert (noisy.values < 0).any()
    medians = [fq.quantile(model.predict(each, **keywords), 0.5) for each in (forecast, noisy)]
    np.testing.assert_array_equal(*medians)


@pytest.mark.filterwarnings("ignore:.*lie on a truncation bound")
@pytest.mark.parametrize("name", format1.CASES)
def test_a_loaded_fit_is_the_one_that_was_saved(name, tmp_path):
    (model, pool), (forecast, obs, keywords) = (
        format1.CASES[name],
        format1.inputs(name, format1.PAST),
    )
    model.fit(forecast, obs, dim="time", pool=pool, **keywords).save(tmp_path / "fit.nc")
    loaded = postprocess.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(format1.parameters(loaded, name), format1.parameters(model, name))


def test_points_without_a_scale_or_without_cases_survive(tmp_path):
    x, y = (array.values for array in histories.rain())
    y[:, 0], y[:, 1] = 0, np.nan
    model = postprocess.Emos(censor=(0, None)).fit(fq.Samples(x), y, dim=0)
    model.save(tmp_path / "fit.nc")
    loaded = postprocess.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.coefficients, model.coefficients)
    assert list(loaded.status) == ["exact", "too_few", "converged", "converged"]


def test_foreign_newer_and_altered_files_are_refused(tmp_path):
    x, y = histories.temperature()
    path = tmp_path / "fit.nc"
    conformal.Split().fit(x.mean("member"), y, dim="time").save(path)
    with pytest.raises(ValueError, match="not a fastuq fit"):
        postprocess.load(path)
    postprocess.Emos().fit(fq.Samples(x), y, dim="time").save(path)
    with pytest.raises(ValueError, match="not a fastuq calibration"):
        conformal.load(path)
    with netCDF4.Dataset(path, "a") as file:
        file.options = file.options.replace('"refits": 0', '"refits": 5')
    with pytest.raises(ValueError, match="do not go with its options"):
        postprocess.load(path)
    with netCDF4.Dataset(path, "a") as file:
        file.fastuq_emos_format = np.int32(3)
    with pytest.raises(ValueError, match="upgrade fastuq"):
        postprocess.load(path)


THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, fastuq as fq
from fastuq import conformal, postprocess

def work(number):
    rng, path = np.random.default_rng(number), f"{sys.argv[1]}/{number}.nc"
    x, y = fq.Samples(rng.normal(size=(80, 30, 5))), rng.normal(size=(80, 30))
    family, new = (postprocess, postprocess.Emos) if number % 2 else (conformal, conformal.Split)
    model = new().fit(x, y, dim=0)
    for _ in range(15):
        model.save(path)
        assert repr(family.load(path)) == repr(model)

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(work, range(4)))
"""


def test_threads_save_and_load_side_by_side(tmp_path):
    """In a process of its own, since two threads in netCDF-C kill the interpreter."""
    done = subprocess.run([sys.executable, "-c", THREADS, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
