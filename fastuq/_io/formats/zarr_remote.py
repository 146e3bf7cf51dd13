"""How fsspec is to reach a remote store, so that a passing failure does not end a run."""

import atexit
import importlib.util
from concurrent.futures import wait

_HTTP_ATTEMPTS = 6


def storage_options(url: str) -> dict[str, object]:
    """fsspec's options for a URL. Its cloud file systems retry by themselves; HTTP's does not."""
    is_http = url.startswith(("http://", "https://"))
    can_retry = is_http and importlib.util.find_spec("aiohttp_retry") is not None
    return {"get_client": _http_client} if can_retry else {}


async def _http_client(**options: object) -> object:
    import asyncio

    import aiohttp
    from aiohttp_retry import ExponentialRetry, RetryClient

    passing: set[type[Exception]] = {aiohttp.ClientConnectionError}
    retries = ExponentialRetry(_HTTP_ATTEMPTS, statuses={429}, exceptions=passing)  # And any 5xx.
    client = RetryClient(retry_options=retries, **options)  # type: ignore[arg-type]
    loop = asyncio.get_running_loop()

    @atexit.register
    def close() -> None:
        """zarr never closes its client, and aiohttp would complain of that as Python ends."""
        if loop.is_running():
            wait([asyncio.run_coroutine_threadsafe(client.close(), loop)], timeout=1)

    return client
