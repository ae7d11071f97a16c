"""Stands in for a Service whose endpoints follow readiness. Like kube-proxy, it never moves an open connection."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress

from lab.webhook import Webhook

PROBE_SECONDS = 0.5


@asynccontextmanager
async def balance(replicas: Sequence[Webhook]) -> AsyncIterator[str]:
    """Yields its URL."""
    ready = list(replicas)

    async def probe() -> None:
        while True:
            ready[:] = [replica for replica in replicas if await asyncio.to_thread(replica.is_ready)]
            await asyncio.sleep(PROBE_SECONDS)

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # No endpoint means a closed connection. Python 3.11 logs each handler that ends by being cancelled.
        with closing(writer), suppress(OSError, IndexError, asyncio.CancelledError):
            answers, questions = await asyncio.open_connection("127.0.0.1", random.choice(ready).port)
            await asyncio.gather(_pump(reader, questions), _pump(answers, writer))

    prober = asyncio.create_task(probe())
    with closing(await asyncio.start_server(forward, "127.0.0.1", 0)) as server:
        try:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            prober.cancel()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
