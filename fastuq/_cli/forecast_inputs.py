"""Which variables make up each forecast, and of what type. Their arrays stay unread."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from fastuq._cli import opening
from fastuq._cli.distribution_flags import NamedDistribution, named_distribution
from fastuq._cli.flags import numbers
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Options, UsageError
from fastuq._labels.description import Description, compare
from fastuq._labels.frame import WINDOW_LINK, Frame, describe_sizes
from fastuq._labels.preparing.lagged import lagged
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.roles import member_dim, member_dims
from fastuq._labels.units import check_units
from fastuq._labels.unread import derived, with_values
from fastuq._run.truth import is_named_observed
from fastuq._scores.forecasts import Categorical, Probabilities, Quantiles, Samples, is_probability
from fastuq._scores.forecasts.forecast import Blueprint, Forecast
from fastuq._scores.forecasts.stored import stored_forecasts
from fastuq._scores.levels import level_dims

COMPONENT = "component"
"""The dimension along which several variables become one vector."""


class OpenedForecast:
    """One variable's forecast by each model that has a dataset of its own.

    `models` go by the names that messages use, and an array among them is a point forecast.
    `source` is the first model's dataset, whose labels the result takes. `observed` has the names
    by which to look for the observations, one for each component of a vector.
    """

    def __init__(
        self,
        name: str,
        models: dict[str, Forecast | xr.DataArray],
        source: xr.Dataset,
        observed: list[str],
    ) -> None:
        self.name, self.models, self.source, self.observed = name, models, source, observed
        self.where, self.first = next(iter(models.items()))
        self.distributions = [model for model in models.values() if isinstance(model, Forecast)]

    @property
    def quantity(self) -> xr.DataArray:
        """An array with the name, units and window of what is forecast."""
        return self.first._quantity() if isinstance(self.first, Forecast) else self.first

    @cached_property
    def frame(self) -> Frame:
        """The labels of the first model's points."""
        if isinstance(self.first, Forecast):
            return Frame.of(self.first._frame(), [self.first.dim])
        return Frame.of(self.first)


def observations_of(
    forecasts: Sequence[OpenedForecast], files: InputFiles, preferred: Sequence[str] = ()
) -> list[xr.DataArray]:
    """The truth for each forecast. `preferred` is as for `InputFiles.observed`."""
    quantities = {name: each.quantity for each in forecasts for name in each.observed}
    found = dict(zip(quantities, files.observed(quantities, preferred), strict=True))
    for each in forecasts:
        for name in each.observed if len(each.observed) > 1 else ():
            # A vector keeps few of its components' attributes, so they are compared here.
            own, obs = opening.variable(each.source, name, "--vector-vars", each.where), found[name]
            refuse_directions(obs)
            compare(Description.of(own, each.where), Description.of(obs, observed_title(obs)))
    return [_as_vector([found[name] for name in each.observed]) for each in forecasts]


def observed_title(obs: xr.DataArray) -> str:
    return f"the observed {obs.name!r}"


def find_forecasts(
    args: Options,
    opened: opening.Models,
    *,
    points_too: bool = False,
    levels_as_points: bool = False,
) -> list[OpenedForecast]:
    """One forecast for each variable. With `points_too`, a variable needs no members.

    With `levels_as_points`, each level of a file of quantiles is a point forecast.
    """
    order = list(opening.model_patterns(args) or opened)
    models = [
        _Model(where, data, args, order, points_too, levels_as_points)
        for where, data in opened.items()
    ]
    named = named_distribution(args)
    if args.vector_vars:
        return [_forecast("_".join(args.vector_vars), args.vector_vars, models, None)]
    # Variables called mu and sigma speak for themselves.
    if not (named or args.var) and any({"mu", "sigma"} <= set(m.data.data_vars) for m in models):
        named = named_distribution(args.replace(mu="mu", sigma="sigma"))
    others = [model for model in models if not model.has(named)]
    if named and (not others or (len(others) == len(models) and not args.var)):
        name = args.var[0] if args.var else named.variables[0]
        return [_forecast(name, [name], models, named)]
    names = args.var or opening.shared_names({m.where: m.default_names() for m in others})
    if named and len(names) > 1:
        raise ValueError(
            f"{named.variables[0]!r} goes with one of {opening.listed(names)}; give --var"
        )
    return [_forecast(name.split("=")[0], [name], models, named) for name in dict.fromkeys(names)]


class _Model:
    """One model's dataset. `where` names it in messages, and `order` names all the models."""

    def __init__(
        self,
        where: str,
        data: xr.Dataset,
        args: Options,
        order: Sequence[str],
        points_too: bool,
        levels_as_points: bool,
    ) -> None:
        self.where, self.data, self.args, self._order = where, data, args, order
        self._points_too, self._levels_as_points = points_too, levels_as_points
        self._stored, self._chances = stored_forecasts(data), opening.chances_by_quantity(data)

    def has(self, named: NamedDistribution | None) -> bool:
        return named is not None and named.variables[0] in self.data

    def default_names(self) -> list[str]:
        """Without --var: distributions, else ensembles, quantiles, chances, or perhaps all."""
        fields, quantities = self.data.data_vars, {n: q for q, n in self._chances.items()}
        names = (
            list(self._stored)
            or [str(name) for name, field in fields.items() if member_dims(field)]
            or [str(name) for name, field in fields.items() if level_dims(field)]
            or [quantities.get(str(n), str(n)) for n, f in fields.items() if is_probability(f)]
        )
        if not (names or self._points_too or self.args.class_dim):
            raise self._no_members(self.data, list(fields))
        forecasts = [str(name) for name in fields if not is_named_observed(name)]
        return names or forecasts or list(map(str, fields))

    def distribution(self, named: NamedDistribution) -> Forecast:
        """The forecast that the flags spell out."""
        arrays = [self._variable(name, named.flag) for name in named.variables]
        dim = named.dim
        if dim is not None:
            together = xr.Dataset({n: array.variable for n, array in enumerate(arrays)})
            (dim,) = opening.dimensions([dim], together, named.dim_flag, self.where)
        if named.blueprint.type is Samples:  # Its setting and dimension have flags of their own.
            return self._ensemble(arrays, dim or self.args.member_dim)
        return self._built(named.blueprint, arrays, dim)

    def forecast(self, names: Sequence[str]) -> Forecast | xr.DataArray:
        """The forecast of one name, or of the components of a vector, by what the file states."""
        args, names = self.args, [self._own_name(name) for name in names]
        if (stored := self._stored.get(names[0])) and not args.vector_vars:
            arrays = [self.data[variable].rename(stored.name) for variable in stored.variables]
            weights = None if stored.weights is None else self.data[stored.weights]
            return self._built(stored.blueprint, arrays, stored.dim, weights)
        flag = "--vector-vars" if args.vector_vars else "--var"
        first, *others = arrays = [self._variable(self._chances.get(n, n), flag) for n in names]
        for other in others:
            check_units(first, other, (str(first.name), str(other.name)))
            if set(other.dims) != set(first.dims) or COMPONENT in first.dims:
                raise ValueError(
                    f"{self.where}: --vector-vars needs variables with the same dimensions, none "
                    f"of them {COMPONENT!r}; {first.name} has {first.dims} and {other.name} "
                    f"{other.dims}"
                )
        if is_probability(first):
            return self._built(Blueprint(Probabilities), arrays)
        if args.class_dim:
            (dim,) = opening.dimensions([args.class_dim], first, "--class-dim", self.where)
            return self._built(Blueprint(Categorical), arrays, dim)
        if not (args.member_dim in first.dims or member_dims(first)):
            if level_dims(first) and not self._levels_as_points:
                return self._built(Blueprint(Quantiles), arrays)
            if self._points_too:
                return first
        return self._ensemble(arrays, args.member_dim)

    def _own_name(self, text: str) -> str:
        """Of `P=HRES`, the name that this model has or, if it has both, the one at its position."""
        names, order = text.split("="), self._order
        known = {*self._stored, *self._chances, *self.data.variables}
        held = [name for name in dict.fromkeys(names) if name in known]
        if len(held) < 2 or len(order) < 2:
            return next(iter(held), text)
        if self.where not in order or len(names) != len(order):
            raise ValueError(
                f"--var {text}: {self.where} has {' and '.join(held)}; give one name for each "
                "model, in their order, to `verify`, `decompose` or `predict`"
            )
        return names[order.index(self.where)]

    def _ensemble(self, arrays: Sequence[xr.DataArray], dim: Hashable) -> Forecast:
        if dim not in arrays[0].dims:
            if not member_dims(arrays[0]):
                raise self._no_members(arrays[0], [array.name for array in arrays])
            dim = member_dim(arrays[0], f"choose with --member-dim for {self.where}")
        settings = () if self.args.fair is None else (("fair", self.args.fair),)
        return self._built(Blueprint(Samples, settings), arrays, dim)

    def _built(
        self,
        blueprint: Blueprint,
        arrays: Sequence[xr.DataArray],
        dim: Hashable = None,
        weights: xr.DataArray | list[float] | None = None,
    ) -> Forecast:
        """With --member-weights and --lagged. `arrays` are the parameters, or the components of
        the only parameter."""
        if (text := self.args.member_weights) and "weights" in blueprint.type._OPTIONS:
            weights = numbers([text]) or self._variable(text, "--member-weights")
            members = max(array.sizes.get(dim, 1) for array in arrays)
            if isinstance(weights, list) and len(weights) != members:
                raise ValueError(
                    f"--member-weights lists {len(weights)} numbers, but {self.where} has "
                    f"{members} along {dim!r}"
                )
        if lags := self.args.lagged:
            arrays = [lagged(array, lags) for array in arrays]
            weights = lagged(weights, lags) if isinstance(weights, xr.DataArray) else weights
        if len(blueprint.parameters) == 1:
            arrays = [_as_vector(arrays)]
        return blueprint.build(arrays, dim, weights)

    def _variable(self, name: str, flag: str) -> xr.DataArray:
        return opening.variable(self.data, name, flag, self.where)

    def _no_members(self, data: xr.Dataset | xr.DataArray, names: Sequence[Hashable]) -> ValueError:
        return ValueError(
            f"{self.where}: found no member dimension for {opening.listed(names)} among "
            f"{describe_sizes(data.sizes)}; name it with --member-dim, or a table's columns with "
            "--table members=A,B,C, or give a distribution with --mu and --sigma or --distribution"
        )


def _forecast(
    name: str, names: list[str], models: Sequence[_Model], named: NamedDistribution | None
) -> OpenedForecast:
    """A model that has the variables of `named` has that distribution, and the others `names`."""
    having = [model for model in models if model.has(named)] or models
    built = {
        model.where: model.distribution(named)
        if named and model in having
        else model.forecast(names)
        for model in models
    }
    found = OpenedForecast(name, built, models[0].data, names)
    takes_weights = any("weights" in each._OPTIONS for each in found.distributions)
    if models[0].args.member_weights and not takes_weights:
        raise UsageError("--member-weights needs members, or a mixture's terms")
    if isinstance(found.first, Probabilities):  # They meet the observations of their quantity.
        found.observed = ["=".join(dict.fromkeys([*names[0].split("="), str(found.quantity.name)]))]
    return found


def _as_vector(components: Sequence[xr.DataArray]) -> xr.DataArray:
    """One array as it is, or several as the components of an unread vector."""
    first, *others = components
    if not others:
        return first
    dtype = np.result_type(*(each.dtype for each in components))
    stacked = derived(np.asarray, [each.variable for each in components], dtype, COMPONENT)
    kept = ("units", "grid_mapping", WINDOW_LINK)
    stacked.attrs = {key: first.attrs[key] for key in kept if key in first.attrs}
    name = f"({', '.join(str(each.name) for each in components)})"
    return with_values(first.rename(name), stacked, first.coords)
