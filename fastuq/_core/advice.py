"""The cure that a message names: Python in the library, and flags while a command runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

# One switch for the process, since a command's worker threads must see it too.
_command_is_running = False


def advice(python: str, command: str) -> str:
    """The text that suits the reader: `advice("pass dim=", "give --member-dim")`."""
    return command if _command_is_running else python


@contextmanager
def advising_flags() -> Iterator[None]:
    """Make `advice` speak of flags. The command line wraps each command in this."""
    global _command_is_running
    before, _command_is_running = _command_is_running, True
    try:
        yield
    finally:
        _command_is_running = before
