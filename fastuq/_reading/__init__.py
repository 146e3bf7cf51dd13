"""From paths to one lazy dataset: open each file, decode it, and join the pieces."""

from fastuq._reading.chunking import disk_chunks
from fastuq._reading.forecast import open_fields, open_forecast, pick_variable
from fastuq._reading.paths import resolve_paths

__all__ = ["disk_chunks", "open_fields", "open_forecast", "pick_variable", "resolve_paths"]
