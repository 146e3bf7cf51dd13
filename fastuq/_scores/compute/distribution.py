"""One forecast of a verb's call, as the core sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.kernel_call import Part
from fastuq._scores.compute.view import VerbCall, View

if TYPE_CHECKING:
    from fastuq._scores.forecasts import Blueprint


class Distribution(NamedTuple):
    """A forecast's arrays, with the axes (*points, model, member, component) of arrays.py.

    Until the verbs hand it to the core, an array may be a stand-in with the same shape, dtype and
    slicing: a dask array, or labelled values that are still to be gathered.
    """

    blueprint: Blueprint
    arrays: tuple[Array, ...]
    """One for each of the blueprint's parameters."""
    weights: Array | None = None
    """The members' weights. They have a component axis of length 1, and need not sum to 1."""

    def map(self, change: Callable[[Array], Array]) -> Distribution:
        """The same forecast with each array changed, the weights last."""
        arrays = tuple(map(change, self.arrays))
        weights = None if self.weights is None else change(self.weights)
        return Distribution(self.blueprint, arrays, weights)

    def view(self, context: Context) -> View:
        """The view, once each array has the member axis last and all others are points."""
        names = [parameter.name for parameter in self.blueprint.parameters]
        arrays = dict(zip(names, self.arrays, strict=True))
        if not self.blueprint.has_members:
            arrays = {name: array[..., 0] for name, array in arrays.items()}
        elif self.weights is not None:
            arrays["weights"] = self.weights
        return self.blueprint.view(context, arrays)

    def rows(self, call: VerbCall) -> Part | None:
        """The samples or normal terms from which the C engine answers `call`, if it can."""
        blueprint = self.blueprint
        return blueprint.view_type.rows(call, self.arrays, self.weights, dict(blueprint.settings))
