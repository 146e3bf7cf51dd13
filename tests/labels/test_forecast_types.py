import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.labels.support import close

MEMBERS = np.array([0, 1, 5])


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 5],
        (0.0, 1.0, 5.0),
        MEMBERS.astype("u1"),
        MEMBERS.astype(">f8"),
        MEMBERS.astype(">i2"),
        MEMBERS.astype(np.float16),
        MEMBERS.astype(np.longdouble),
        MEMBERS.astype(object),
        MEMBERS.astype(str),
        [0, None, 1, 5],
        pd.Series([0, 1, 5]),
        pd.Series([0, 1, None, 5], dtype="Int64"),
        np.ma.masked_equal([0, 1, 99, 5], 99),
        np.ma.masked_greater([0, 1, 9.97e36, 5], 1e30),
        xr.DataArray(MEMBERS.astype(">f8"), dims="member"),
    ],
)
def test_any_real_input_is_scored_in_float64(values):
    result = fq.score(fq.Samples(values), 3)
    assert result.dtype == np.float64
    close(result, 2 / 3)


def test_booleans_are_zeros_and_ones():
    close(fq.score(fq.Samples(np.array([False, False, False, True]), fair=False), False), 0.0625)


def test_masks_survive_in_lists_and_in_dask_and_leave_the_input_alone():
    import dask.array as da

    masked = np.ma.masked_equal([0.0, 1.0, 99.0, 5.0], 99)
    close(fq.score(fq.Samples([masked, masked]), 3), [2 / 3] * 2)
    close(fq.score(fq.Samples(da.from_array(masked, chunks=2)), 3).compute(), 2 / 3)
    assert masked.data[2] == 99
