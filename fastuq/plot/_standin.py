import json

import xarray as xr

from fastuq._verify.report import METHODS_KEY, results_of


def results_by_variable(table: xr.Dataset) -> dict[str, xr.Dataset]:
    results = results_of(table)
    return {
        prefix.rstrip("_"): xr.Dataset(
            {
                str(n).removeprefix(prefix): v
                for n, v in results.items()
                if str(n).startswith(prefix)
            }
        )
        for prefix in json.loads(table.attrs.get(METHODS_KEY, '{"": null}'))
    }


def facts(table: xr.Dataset) -> dict[str, dict[str, str]]:
    method = {"Method": table.attrs.get("comparison", "")}
    return dict.fromkeys(results_by_variable(table), method)
