"""The cffi module, with declarations read from fastuq.h and each library's interface.h."""

import json
import re
from pathlib import Path

from cffi import FFI


def flattened(path: Path, seen: set[Path]) -> str:
    """A file with our own headers written out in it, once each, and the system's left out."""
    if path.resolve() in seen:
        return ""
    seen.add(path.resolve())
    text = re.sub(r"^(#include <.*>|#pragma once)\n", "", path.read_text(), flags=re.MULTILINE)
    text = re.sub(r"\((\w+)\)\{", r"COMPOUND(\1){", text)  # NVRTC knows no compound literals.
    ours = re.compile(r'^#include "(.*)"\n', re.MULTILINE)
    return ours.sub(lambda found: flattened(path.parent / found[1], seen), text)


root = Path("csrc")
headers = [root / "fastuq.h", *sorted(root.glob("*/interface.h"))]
lines = [line for header in headers for line in header.read_text().splitlines()]
includes = "".join(f'#include "{header.relative_to(root)}"\n' for header in headers)
# The module carries the CUDA source, which therefore always agrees with it about a job's layout.
cuda_source = json.dumps(flattened(root / "tensors" / "cuda.c", set()))
ffi = FFI()
ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
ffi.set_source(
    "fastuq._engine._native",
    f"{includes}const char *fq_cuda_source(void) {{ return {cuda_source}; }}",
    sources=sorted(map(str, root.rglob("dispatch.c"))),
    include_dirs=["csrc"],
    depends=sorted(map(str, root.rglob("*.[ch]"))),
    libraries=["m"],
)
