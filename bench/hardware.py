"""The machine and the libraries of a run."""

import platform
import timeit
from importlib.metadata import version

import cpuinfo
import numpy as np
from threadpoolctl import threadpool_limits

from fastuq._engine import binding, threads

LIBRARIES = ("numpy", "scipy", "numba", "scoringrules", "properscoring", "scores", "xskillscore")


def read_bandwidth():
    """Bytes a second that one core reads from memory: the faster of a dot product and a maximum."""
    data = np.ones((2, 64_000_000), np.float32)
    with threadpool_limits(1):
        readers = (lambda: data[0] @ data[1], data.view(np.int32).max)
        return data.nbytes / min(min(timeit.repeat(read, number=1, repeat=7)) for read in readers)


def describe():
    cpu = cpuinfo.get_cpu_info()
    return (
        f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')}), "
        f"{threads.usable_cpus()} cores, {binding.active_isa()}. One core reads "
        f"{read_bandwidth() / 1e9:.1f} GB/s. Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
        + "."
    )
