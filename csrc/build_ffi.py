"""The cffi module, with declarations read from fastuq.h and each library's interface.h."""

from pathlib import Path

from cffi import FFI

root = Path("csrc")
headers = [root / "fastuq.h", *sorted(root.glob("*/interface.h"))]
lines = [line for header in headers for line in header.read_text().splitlines()]
ffi = FFI()
ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
ffi.set_source(
    "fastuq._engine._native",
    "\n".join(f'#include "{header.relative_to(root)}"' for header in headers),
    sources=sorted(map(str, root.rglob("dispatch.c"))),
    include_dirs=["csrc"],
    depends=sorted(map(str, root.rglob("*.[ch]"))),
    libraries=["m"],
)
