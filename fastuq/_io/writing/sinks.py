"""The former names of `whole_file`."""

import contextlib
from types import SimpleNamespace

from fastuq._io.writing import whole_file
from fastuq._io.writing.job_output import Counts  # noqa: F401


@contextlib.contextmanager
def netcdf_sink(*args):
    with whole_file.whole_file(*args) as write:
        yield SimpleNamespace(write=lambda _, region, fields, counts: write(region, fields))


@contextlib.contextmanager
def netcdf_file(*args):
    with whole_file.netcdf_file(*args) as write:
        yield SimpleNamespace(write=lambda _, region, fields, counts: write(region, fields))
