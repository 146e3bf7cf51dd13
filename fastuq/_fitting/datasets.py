"""The names of one variable's results among those of a Dataset."""

from collections.abc import Hashable

import xarray as xr


def prefixed(result: xr.Dataset, variable: Hashable) -> xr.Dataset:
    return result.rename({name: f"{variable}_{name}" for name in result.data_vars})
