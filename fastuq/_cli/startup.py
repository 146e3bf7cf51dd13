"""Keep a process that runs one command from spending its time on libraries that it never uses."""

from __future__ import annotations

import gc
import sys

import numpy as np
import xarray as xr

# xarray wants these classes to unwrap or print their arrays, which no command asks of it. It
# computes dask arrays by another route.
_ARRAY_LIBRARIES = {"dask.array", "pint", "sparse", "cupy"}


def prepare_process() -> None:
    """Call this only in a process that ends with the command, since it cannot be undone.

    xarray imports every installed array library the first time that it asks what kind an array is,
    which takes longer than scoring a small file. It asks once, so it is made to ask here, while
    those libraries seem absent. They can be imported afterwards.
    """
    hidden = _ARRAY_LIBRARIES - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None blocks an import.
    try:
        xr.Variable("x", np.zeros(1)).to_numpy()
    finally:
        for name in hidden:
            del sys.modules[name]
    gc.freeze()  # What has been imported is never garbage, so no collection needs to visit it.
