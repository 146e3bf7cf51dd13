"""What tells one family of fitted models from another, in files and in messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class FileFormat(NamedTuple):
    """How a family of models is stored and spoken of. All but the words are kept for ever."""

    key: str
    """The file's attribute that holds the version, named `fastuq_<family>_format`."""
    version: int
    """The newest version. Every one from 1 up is read."""
    title: str
    prefix: str
    """What the names of the state's variables and dimensions start with."""
    axes: Mapping[str, tuple[str, ...]]
    """For entries of the state, the names of the axes after the first. Others are numbered."""
    noun: str
    """As in "the calibration is for 50 members"."""
    verb: str
    """As in "calibrate again". It is also the command that writes such a file."""
    participle: str
    """As in "not calibrated yet"."""
