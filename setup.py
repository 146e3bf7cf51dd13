"""Build the C engine: each target.c is compiled for every instruction set and precision."""

import os
import platform
import re
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

# Name: vector bytes (0 is one lane) and compiler flags. csrc/dispatch.c lists the same targets.
TARGETS = {"scalar": (0, []), "baseline": (16, [])}
X86_TARGETS = {
    "avx2": (32, ["-mavx2", "-mfma", "-mf16c"]),
    "avx512": (64, ["-mavx512f", "-mavx512dq", "-mf16c"]),
}
FLAGS = ["-std=c11", "-O2", "-g0", "-ffp-contract=off", "-fno-fast-math", "-fno-math-errno"]
FLAGS += ["-fno-strict-aliasing", "-fvisibility=hidden", "-Wall", "-Wextra"]
# Python's own flags have this, unless CFLAGS replaces them. Without it, some kernels are slower.
FLAGS += ["-fwrapv"]


def is_x86() -> bool:
    asked = set(re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS", "")))
    if len(asked) > 1:
        raise SystemExit("fastuq is built for one architecture at a time: set ARCHFLAGS to one")
    return (asked.pop() if asked else platform.machine()).lower() in ("x86_64", "amd64")


class BuildEngine(build_ext):
    def build_extension(self, ext):
        targets = TARGETS | (X86_TARGETS if is_x86() else {})
        jobs = [
            (source, name, bits, *targets[name])
            for source in sorted(Path("csrc").rglob("target.c"))
            for name in targets
            for bits in (32, 64)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            ext.extra_objects = list(pool.map(lambda job: self.compile_target(*job), jobs))
        super().build_extension(ext)

    def compile_target(self, source, name, bits, vector_bytes, flags):
        macros = [
            ("FQ_BITS", bits),
            ("FQ_VECTOR_BYTES", vector_bytes or bits // 8),
            ("FQ_TARGET", f"fq_{name}_{bits}"),
        ]
        (built,) = self.compiler.compile(
            [str(source)],
            output_dir=str(Path(self.build_temp, f"{name}_{bits}")),
            macros=macros,
            extra_postargs=FLAGS + flags,
        )
        return built


# Free-threaded Python has no stable ABI.
stable_abi = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp311"}
setup(
    cffi_modules=["csrc/build_ffi.py:ffi"],
    cmdclass={"build_ext": BuildEngine},
    options={"bdist_wheel": stable_abi},
)
