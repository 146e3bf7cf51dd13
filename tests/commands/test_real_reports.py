"""Two whole verifications of real forecasts, by commands alone."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.commands import made


def test_two_seasonal_models_are_calibrated_blended_and_verified_for_terciles(fastuq, data_dir):
    truth = f"{data_dir}/nmme/UCSB.PRCP.nc --regrid"
    for name, file in (("a", "CCSM4"), ("b", "CanSIPSIC3")):
        raw = f"{data_dir}/nmme/{file}.PRCP.nc"
        fastuq(f"fit {raw} --obs {truth} --cross-validate time.year --hindcast {name}.nc")
    models, against = "--model a=a.nc --model b=b.nc", f"--obs {truth} --reference climatology"
    fastuq(f"predict {models} --event terciles --climatology {truth} -o blend.nc")
    fastuq(f"verify {models} {against} --metric crps -o crps.nc")
    fastuq(
        f"verify {models} --model blend=blend.nc {against} --metric rps --event terciles -o r.nc"
    )
    # A loop over years of plain normal fits gives 66.1, 65.4, 63.5 and a skill of about 0.02.
    crps, skill = made.read("crps.nc").squeeze(), made.read("r.nc").rps_skill.squeeze()
    assert_allclose([*crps.crps, crps.crps_climatology], [66.1, 65.4, 63.5], rtol=0.015)
    assert skill.sel(model="blend") == pytest.approx(0.02, abs=0.015)
    assert skill.sel(model="blend") > skill.sel(model=["a", "b"]).max()


def test_river_forecasts_meet_persistence_and_climatology_in_one_report(fastuq, data_dir):
    raw, truth = (next(data_dir.glob(f"glofas/*{k}_G0554.nc")) for k in ("forecast", "reanalysis"))
    part = f"--obs {truth} --select step=24h,120h,240h"
    fastuq(f"fit {raw} {part} --cross-validate --hindcast flow.nc")
    references = "--reference persistence --reference climatology"
    fastuq(f"verify --model raw={raw} --model calibrated=flow.nc {part} {references} -o r.nc")
    report = made.read("r.nc")
    flow = xr.load_dataset(truth).dis24.squeeze().swap_dims(time="valid_time").to_series()
    starts = xr.load_dataset(raw, decode_timedelta=True).time.values
    errors = [
        flow[starts + np.timedelta64(n, "D")].values - flow[starts].values for n in (1, 5, 10)
    ]
    assert_allclose(report.crps_persistence.squeeze(), np.abs(errors).mean(1), 1e-5)
    skill = report.crps_skill
    assert list(skill.reference) == ["persistence", "climatology"]
    assert (skill.sel(model="calibrated") > skill.sel(model="raw")).all()
    assert (skill > 0.3).all()
