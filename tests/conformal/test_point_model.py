"""The base of all fitted models, through a model that only this file knows."""

import copy

import dask
import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq import conformal
from fastuq._fitting import storage
from fastuq._fitting.domain import FileFormat, state_at
from fastuq._fitting.model import PointModel
from fastuq._run.job import ResultType
from tests.conformal.cases import archive

MEMBERS, OBS = archive(24)


class Debiased(PointModel):
    """The forecast's mean, less its mean error."""

    _FORMAT = FileFormat("fastuq_bias_format", 1, "Bias", "bias_", {}, "bias", "debias", "debiased")
    _METHOD, _OPTIONS = "mean", ()

    def fit(self, forecast, obs, *, dim, pool=(), groups=None, features=None, threads=None):
        given = {"groups": groups, "features": features, "threads": threads}
        return self._fit(forecast, obs, dim=dim, pool=pool, **given)

    def _column_names(self):
        return ["error"]

    def _columns(self, viewer, context, block):
        return [viewer(context, block).moments[0] - block["obs"]]

    def _fit_block(self, block, threads):
        return {"bias": block["error"].mean(axis=1)}

    def predict(self, forecast):
        if results := self._for_each_variable(Debiased.predict, forecast):
            return xr.Dataset(results)
        points, state = self._points(forecast), copy.copy(self._state)

        def work(context, block):
            mean = points.viewer(context, block).moments[0]
            return [mean - state_at(state["bias"], block["index"])]

        arrays = self._lookups(points, None)
        return points.labelled_like(*self._predict_blocks(work, points, arrays, [ResultType()]))


def test_a_new_model_gets_labels_datasets_dask_and_files(tmp_path):
    both = xr.Dataset({"a": MEMBERS, "b": MEMBERS + 1}).chunk(time=5)
    Debiased().fit(fq.Samples(both), OBS, dim="time", pool="lon").save(tmp_path / "bias.nc")
    stored = storage.read(tmp_path / "bias.nc", Debiased._FORMAT)
    loaded = Debiased._restored(stored, lambda model: Debiased())
    mean = MEMBERS.mean("number")
    truth = OBS.rename(time="valid").sel(valid=mean.time + mean.step).drop_vars("valid")
    expected = mean - (mean - truth).mean(["time", "lon"])
    found = loaded.predict(fq.Samples(both.isel(lat=[2, 0])))
    xr.testing.assert_allclose(found.b, expected.isel(lat=[2, 0]))
    assert [part["variable"] for part in storage.describe(tmp_path / "bias.nc")] == ["a", "b"]
    with pytest.raises(
        ValueError, match=r"the bias is for forecasts of type Samples.*debias again"
    ):
        loaded.variables["a"].predict(mean)
    with pytest.raises(ValueError, match="not a fastuq calibration"):
        conformal.load(tmp_path / "bias.nc")


@pytest.mark.parametrize("chunks", [{"time": -1}, {"time": -1, "lat": 1}, {"time": 7}])
def test_the_columns_of_a_chunk_are_made_once(chunks):
    members = MEMBERS.copy()
    members[(0,) * members.ndim] = np.inf
    with pytest.warns(RuntimeWarning, match="values has 1 invalid") as warned:
        conformal.Split("signed").fit(fq.Samples(members.chunk(chunks)), OBS, dim="time")
    assert len(warned) == 1


@pytest.mark.parametrize("memory", [500, 3000, 10**6])
@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 7, "lat": 2, "step": 1}])
def test_each_chunk_is_computed_once_however_little_the_memory(tmp_path, memory, chunks):
    computed = []

    def noted(block):
        computed.append(block.size)
        return block

    lazy = MEMBERS.chunk(chunks)
    lazy = lazy.copy(data=lazy.data.map_blocks(noted, meta=np.empty(0)))
    groups = (MEMBERS.time.dt.day % 2).chunk(time=5)
    settings = {"fastuq.fit-memory": memory, "temporary-directory": str(tmp_path)}
    with dask.config.set(settings):
        found = conformal.Split("cqr").fit(fq.Samples(lazy), OBS, dim="time", groups=groups)
    expected = conformal.Split("cqr").fit(fq.Samples(MEMBERS), OBS, dim="time", groups=groups)
    xr.testing.assert_identical(found.thresholds, expected.thresholds)
    assert sum(computed) == MEMBERS.size
    assert not list(tmp_path.iterdir())
