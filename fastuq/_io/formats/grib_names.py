"""Names for GRIB variables: cfgrib's, with a suffix where one stands for several quantities."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from fastuq._labels.description import level_family

Described = Mapping[str, object] | Mapping[Hashable, object]
Field = tuple[str, Described]
"""A variable's name and attributes."""

# Attributes that tell quantities apart although ecCodes gives them one name, and their suffixes.
# Most are ecCodes' own keys. The readers add the others.
DISTINCTIONS = {
    "parameterCode": "{}",
    "surfaceCode": "level{}",
    "constituentType": "constituent{}",
    "aerosolType": "aerosol{}",
    "scaledValueOfFirstSize": "size{}",
    "scaledValueOfFirstWavelength": "wavelength{}",
    "derivedForecast": "derived{}",
    "quantiles": "quantiles",
    "probProductDefinition": "of{}",
    "probability": "{}",
    "error": "error",
    "statisticalProcess": "spatial{}",
    "tileIndex": "tile{}",
    "layerBottom": "to_{:g}",
    "series": "{}",
}
# Control and perturbed members are one product, as are an analysis and its forecast.
_PRODUCTS = {"cf": "", "pf": "", "cp": "", "an": "fc"}
# Between files these differ for one quantity: a maximum's step 0 is an instant, for example.
_WITHIN_A_FILE = ("stepType", "dataType")


def plain_name(attrs: Described) -> str:
    """The name that cfgrib gives, or NAME_probability."""
    if "probability_of" in attrs:
        return f"{attrs['probability_of']}_probability"
    name = attrs.get("GRIB_cfVarName", "unknown")
    return str(attrs.get("GRIB_shortName", name) if name in ("unknown", "undef") else name)


def names_apart(fields: Sequence[Field], *, in_one_file: bool = False) -> list[str]:
    """The fields' names, with a suffix for each key in which fields of one name differ.

    Only fields with the same GRIB_centre and GRIB_edition among their attributes are compared,
    since producers describe one quantity in different ways. A level aloft is the exception, which
    counts between any two. Other fields keep their names.
    """
    names = [name for name, _ in fields]
    groups, families = defaultdict(list), defaultdict(set)
    for number, (name, attrs) in enumerate(fields):
        if "GRIB_paramId" in attrs:
            plain, suffixes = plain_name(attrs), _suffixes(attrs)
            used = {key for key, text in suffixes.items() if text and f"_{text}_" in f"{name}_"}
            used = set() if name == plain else used
            if name == _joined(plain, suffixes, used):  # Otherwise somebody chose it.
                origin = attrs.get("GRIB_centre"), attrs.get("GRIB_edition")
                groups[plain, origin].append((number, suffixes, used))
                if suffixes["typeOfLevel"]:
                    families[plain].add(level_family(suffixes["typeOfLevel"]))
    for (plain, _), group in groups.items():
        keys = {key for *_, used in group for key in used}
        keys |= {"typeOfLevel"} if len(families[plain]) > 1 else set()
        for key in group[0][1]:
            differs = len({suffixes[key] for _, suffixes, _ in group}) > 1
            if differs and (in_one_file or key not in _WITHIN_A_FILE):
                keys.add(key)
        for number, suffixes, _ in group:
            names[number] = _joined(plain, suffixes, keys)
    return names


def _suffixes(attrs: Described) -> dict[str, str]:
    forms = dict.fromkeys(("typeOfLevel", "stepType", "dataType"), "{}") | DISTINCTIONS
    found = {
        key: form.format(attrs[f"GRIB_{key}"]) if f"GRIB_{key}" in attrs else ""
        for key, form in forms.items()
    }
    return found | {"dataType": _PRODUCTS.get(found["dataType"], found["dataType"])}


def _joined(plain: str, suffixes: dict[str, str], keys: set[str]) -> str:
    return "_".join([plain, *(text for key, text in suffixes.items() if text and key in keys)])
