"""The progress bar of a pass over a grid."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from fastuq._archive.regions import Region, count_points, region_shape


@contextlib.contextmanager
def progress(points: int, wanted: bool) -> Iterator[Callable[[Region], object]]:
    """Yield a function to call with each finished region. The bar shows on a terminal only."""
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda region: None
        return
    from tqdm import tqdm

    with tqdm(total=points, unit=" points", unit_scale=True, leave=False) as bar:
        yield lambda region: bar.update(count_points(region_shape(region)))
