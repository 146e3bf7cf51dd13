"""The cffi module, with declarations read from the public header."""

from pathlib import Path

from cffi import FFI

header = Path("csrc/fastuq.h").read_text().splitlines()
ffi = FFI()
ffi.cdef("\n".join(line for line in header if not line.startswith("#")))
ffi.set_source(
    "fastuq._engine._native",
    '#include "fastuq.h"',
    sources=["csrc/dispatch.c"],
    include_dirs=["csrc"],
    depends=sorted(str(path) for path in Path("csrc").rglob("*.[ch]")),
    libraries=["m"],
)
