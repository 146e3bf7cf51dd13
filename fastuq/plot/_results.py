"""The former home of these names."""

from fastuq.plot._reports import find, is_skill, many_places, period, result  # noqa: F401
