"""Expand paths and patterns into a list of files and stores, and reach the remote ones."""

import atexit
import glob
import importlib.util
import os
import re
from collections.abc import Iterable
from concurrent.futures import wait
from pathlib import Path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Wide patterns catch the index files that GRIB tools leave beside their inputs.
_SIDECARS = (".idx", ".index", ".md5", ".sha256")
_HTTP_ATTEMPTS = 6


def is_url(path: str) -> bool:
    """Whether `path` is for fsspec to resolve."""
    return "://" in path


def resolve_paths(paths: Paths) -> list[str]:
    """List the files and stores that `paths` names, each once, patterns in natural order."""
    entries = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(entries, Iterable):
        raise TypeError(f"paths must be a path, a pattern or a list of them, not {paths!r}")
    found: dict[str, str] = {}
    for entry in entries:
        for path in _expand(os.fspath(entry)):
            found.setdefault(path if is_url(path) else os.path.realpath(path), path)
    if not found:
        raise ValueError("paths is empty: give at least one file")
    return list(found.values())


def _expand(entry: str) -> list[str]:
    entry = entry.removeprefix("file://")
    if is_url(entry):
        matches = _expand_url(entry) if "*" in entry else [entry]
    else:
        entry = os.path.expanduser(entry)  # noqa: PTH111 - keeps the spelling that was typed
        if Path(entry).exists():
            return [entry]
        if not re.search(r"[*?\[]", entry):
            raise FileNotFoundError(f"{entry}: no such file")
        matches = glob.glob(entry, recursive=True)  # noqa: PTH207 - the pattern may be absolute
    matches = [match for match in matches if not match.endswith(_SIDECARS)]
    if not matches:
        raise FileNotFoundError(f"{entry}: no file matches this pattern")
    return sorted(matches, key=_natural_order)


def _expand_url(pattern: str) -> list[str]:
    import fsspec

    filesystem, path = fsspec.url_to_fs(pattern, **storage_options(pattern))
    return [filesystem.unstrip_protocol(match) for match in filesystem.glob(path)]


def _natural_order(path: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def storage_options(url: str) -> dict[str, object]:
    """fsspec's options for a URL. Its cloud file systems retry by themselves; HTTP's does not."""
    is_http = url.startswith(("http://", "https://"))
    can_retry = is_http and importlib.util.find_spec("aiohttp_retry") is not None
    return {"get_client": _http_client} if can_retry else {}


async def _http_client(**options: object) -> object:
    import asyncio

    import aiohttp
    from aiohttp_retry import ExponentialRetry, RetryClient

    async def receive(response: aiohttp.ClientResponse) -> bool:
        """The body is read within the attempt, so that one which breaks off is fetched again."""
        await response.read()
        if response.status == 403:
            raise PermissionError(f"the server forbids {response.url.path} (403)")
        return True

    retries = ExponentialRetry(
        _HTTP_ATTEMPTS,
        statuses={429},  # And any 5xx.
        exceptions={aiohttp.ClientConnectionError, aiohttp.ClientPayloadError},
        evaluate_response_callback=receive,
    )
    client = RetryClient(retry_options=retries, **options)  # type: ignore[arg-type]
    loop = asyncio.get_running_loop()

    @atexit.register
    def close() -> None:
        """zarr never closes its client, and aiohttp would complain of that as Python ends."""
        if loop.is_running():
            wait([asyncio.run_coroutine_threadsafe(client.close(), loop)], timeout=1)

    return client
