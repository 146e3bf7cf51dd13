"""Files: reading what producers write, and writing results so that nothing is lost."""

from fastuq._archive.reading.forecast import disk_chunks, open_forecast, pick_variable
from fastuq._archive.reading.paths import resolve_paths

__all__ = ["disk_chunks", "open_forecast", "pick_variable", "resolve_paths"]
