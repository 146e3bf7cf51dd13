"""A lead is added to a start exactly once, or else the call is refused."""

import numpy as np
import pytest

import fastuq as fq
from fastuq import conformal
from tests.labels.support import close, crps, days, field, leads

OBS = field(1, time=days(40))
FORECAST = field(time=days(5), step=leads(1, 2), member=3)
HOURS = ("horizon", [24, 48], {"units": "hours"})


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("every", [1, 7])
def test_observations_already_selected_by_valid_time(every, stated):
    forecast = FORECAST.assign_coords(time=days(5, freq=f"{every}D"))
    valid = forecast.time + forecast.step
    if stated:
        forecast = forecast.assign_coords(valid_time=valid)
        valid = forecast.valid_time
    wanted = OBS.values[every * np.arange(5)[:, None] + [1, 2]]
    close(fq.score(fq.Samples(forecast), OBS.sel(time=valid)), crps(forecast.values, wanted))


@pytest.mark.parametrize(
    "forecast",
    [
        FORECAST.drop_vars("step"),
        FORECAST.rename(step="elapsed"),
        FORECAST.rename(step="elapsed").isel(elapsed=1),
        FORECAST.rename(step="elapsed").assign_coords(elapsed=("elapsed", *HOURS[1:])),
    ],
)
def test_a_lead_that_cannot_be_read_is_refused(forecast):
    with pytest.raises(ValueError, match=r"looks like a lead.*valid_time"):
        fq.score(fq.Samples(forecast), OBS)
    settled = forecast.assign_coords(valid_time=forecast.time)
    close(
        fq.score(fq.Samples(settled), OBS).transpose(..., "time"),
        crps(forecast.transpose(..., "time", "member").values, OBS.values[:5]),
    )


def test_calibration_of_members_from_several_starts_uses_the_valid_time():
    members = field(time=days(30), member=2)
    starts = days(30).values[:, None] - leads(1, 2).values
    members = members.assign_coords(reftime=(members.dims, starts), step=leads(1)[0])
    errors = np.abs(members.values.mean(axis=1) - OBS.values[:30])
    cal = conformal.Split("absolute").fit(fq.Samples(members), OBS, dim="time")
    close(cal.thresholds, np.sort(errors)[27])


def test_leads_are_shown_as_durations():
    cal = conformal.Split(alpha=0.5).fit(fq.Samples(FORECAST.isel(step=0)), OBS, dim="time")
    with pytest.raises(ValueError, match="lacks 2 days"):
        cal.predict(fq.Samples(FORECAST))
