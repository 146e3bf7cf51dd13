"""The flags that name a distribution and its variables: --distribution, and its short forms."""

from __future__ import annotations

import inspect
import re
from typing import NamedTuple

from fastuq._cli.flags import numbers
from fastuq._cli.options import Options, UsageError
from fastuq._scores.compute.view import Setting
from fastuq._scores.forecasts.forecast import Blueprint, Forecast, forecast_type, forecast_types


class NamedDistribution(NamedTuple):
    """A forecast type that the command line asks for."""

    blueprint: Blueprint
    variables: list[str]
    """The variable of each parameter."""
    dim: str | None
    flag: str
    """The flag that named the variables, for messages."""
    dim_flag: str


def named_distribution(args: Options) -> NamedDistribution | None:
    """The distribution of whichever flag was given, after checking that the flags agree."""
    _check_flags(args)
    if args.distribution:
        return _spelt_out(*args.distribution)
    short: tuple[str, list[str], str | None, str, str]
    if args.mu and args.sigma:
        kind = "NormalMixture" if args.mixture_dim else "Normal"
        short = (kind, [args.mu, args.sigma], args.mixture_dim, "--mu and --sigma", "--mixture-dim")
    elif args.evidential:
        short = ("NormalInverseGamma", args.evidential, None, "--evidential", "")
    elif args.band:
        short = ("Band", args.band, args.band_dim, "--band", "--band-dim")
    else:
        return None
    return NamedDistribution(Blueprint(forecast_type(short[0])), *short[1:])


def _check_flags(args: Options) -> None:
    args.check_goes_with(mu="sigma", sigma="mu", mixture_dim="mu", band_dim="band")
    given = args.given("distribution", "mu", "evidential", "band", "class_dim", "vector_vars")
    if args.var and args.vector_vars:
        given.append("--var")
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} each say what the forecast is; give one")


def _spelt_out(name: str, *words: str) -> NamedDistribution:
    """From the words of `--distribution censored-logistic mu scale lower=0`."""
    layers, flag = _layers(name), f"--distribution {name}"
    known = {"dim", *(setting for layer in layers for setting in layer.SETTINGS)} - {"fair"}
    pairs = [word.partition("=") for word in words]
    settings = {key: text for key, equals, text in pairs if equals and key in known}
    variables = [
        word
        for word, (key, equals, _) in zip(words, pairs, strict=True)
        if not equals or key not in known
    ]
    blueprint = None
    for layer in reversed(layers):
        own = [
            (key, _setting(key, settings[key], flag)) for key in layer.SETTINGS if key in settings
        ]
        if layer.SETTINGS and not layer.PARAMETERS and not own:
            raise UsageError(f"{flag} needs {' or '.join(f'{key}=X' for key in layer.SETTINGS)}")
        blueprint = Blueprint(layer, tuple(own), blueprint)
    assert blueprint is not None
    if len(variables) != len(blueprint.parameters):
        wanted = " ".join(parameter.name.upper() for parameter in blueprint.parameters)
        optional = " ".join(f"{key}=X" for key in sorted(known - {"dim"}))
        raise UsageError(f"{flag} takes the variables {wanted} {optional}".strip())
    dim = inspect.signature(layers[-1]).parameters.get("dim")
    if dim is None and "dim" in settings:
        raise UsageError(f"{flag} has no members or terms, so it takes no dim=")
    if dim is not None and dim.default is dim.empty and "dim" not in settings:
        raise UsageError(f"{flag} needs dim=DIM, the dimension of its terms or classes")
    return NamedDistribution(blueprint, variables, settings.get("dim"), flag, f"{flag} dim=")


def _layers(name: str) -> list[type[Forecast]]:
    """The types in a name such as censored-logistic, the outermost first."""
    types = {_spelling(kind): kind for kind in forecast_types()}
    wrappers = [spelling for spelling, kind in types.items() if not kind.PARAMETERS]
    bases = [spelling for spelling in types if spelling not in wrappers]
    words, layers = name.lower().replace("_", "-").split("-"), []
    while words and words[0] in wrappers:
        layers.append(types[words.pop(0)])
    for base in bases:
        if base.replace("-", "") == "".join(words):
            return [*layers, types[base]]
    raise UsageError(
        f"--distribution {name}: the names are {', '.join(bases)}"
        + (f", after any of {', '.join(f'{w}-' for w in wrappers)}" if wrappers else "")
    )


def _spelling(kind: type[Forecast]) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", kind.KIND).lower()


def _setting(key: str, text: str, flag: str) -> Setting:
    values = numbers([text])
    if values is None:
        raise UsageError(f"{flag}: {key}={text} is not a number")
    return tuple(values) if len(values) > 1 else values[0]
