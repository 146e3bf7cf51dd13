"""`advice` under the name by which some modules import it."""

from fastuq._core.advice import advice, advising_flags

__all__ = ["advice", "advising_flags"]
