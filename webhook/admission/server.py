"""Runs the webhook: uvicorn, the watches and the reloads."""

import asyncio
import gc
import signal
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import cast

import structlog
import uvicorn
import uvloop
from msgspec import Struct

from webhook.admission import tls
from webhook.admission.app import create_app
from webhook.admission.connection import Connection
from webhook.admission.listener import Listener, listen
from webhook.admission.managed_tls import Managed, ManagedCertificate
from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import Reviewer
from webhook.cluster.client import Client
from webhook.cluster.facts import LiveFacts
from webhook.core.decide import Cluster
from webhook.core.defaulting import DEFAULT_VERSION, Version
from webhook.manifests.policy_file import load_policy
from webhook.service.reloading import POLL_SECONDS, Reloading

# Longer than the API server's 90 s, so that it never sends a review on a connection that we are closing.
KEEP_ALIVE_SECONDS = 120
VERSION_SECONDS = 300

_Source = Reloading[tls.Certificate] | ManagedCertificate

_log = structlog.get_logger()


class Settings(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    tls_files: tuple[Path, Path] | None
    managed_tls: Managed | None = None
    policy: Path | None
    namespace: str | None
    version: Version | None
    previews: bool
    drain_seconds: int


class _Server(uvicorn.Server):
    listener: Listener

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn closes its servers once it has drained, so the listener stands among them."""
        await super().startup([])
        self.servers.append(cast(asyncio.Server, self.listener))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this exits with 0, and does not keep a person at a terminal waiting."""
        self.should_exit = True
        self.force_exit = sig == signal.SIGINT


def serve(settings: Settings, client: Client | None) -> None:
    with ExitStack() as stack:
        uvloop.run(_Webhook(settings, _certificate(settings, client, stack)).run(client))


def _certificate(settings: Settings, client: Client | None, stack: ExitStack) -> _Source:
    if settings.managed_tls and client:
        return ManagedCertificate(client, settings.managed_tls)
    files = settings.tls_files
    if files is None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podqos-")))
        files = tls.write_throwaway(folder, settings.host)
        _log.warning("using a throwaway certificate", ca=str(folder / "ca.crt"))
    return Reloading("certificate", lambda: tls.load_certificate(*files), *files)


class _Webhook:
    def __init__(self, settings: Settings, certificate: _Source) -> None:
        self._settings = settings
        self._certificate = certificate
        self._managed = certificate if isinstance(certificate, ManagedCertificate) else None
        self._policy = Reloading("policy", lambda: load_policy(settings.policy), *filter(None, [settings.policy]))
        self._files = [source for source in (certificate, self._policy) if isinstance(source, Reloading)]
        self._cluster = Cluster(settings.version or DEFAULT_VERSION, own_namespace=settings.namespace)
        self._facts: LiveFacts | None = None
        self._metrics = Metrics()
        self._reviewer = Reviewer(self._policy.value, self._cluster, self._metrics, previews=settings.previews)
        config = uvicorn.Config(
            create_app(self._metrics, self._readiness),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=2,
        )
        self._server = server = _Server(config)
        server.listener = Listener(
            lambda: Connection(config, server.server_state, self._reviewer, self._metrics),
            lambda: certificate.value.context,
            self._metrics.dropped.inc,
        )

    async def run(self, client: Client | None) -> None:
        with ExitStack() as stack:
            bound = stack.enter_context(listen(self._settings.host, self._settings.port))
            if client:
                call = asyncio.get_running_loop().call_soon_threadsafe
                self._facts = LiveFacts(client, self._cluster, call, fixed_version=bool(self._settings.version))
                self._facts.start()
                stack.callback(self._facts.stop)
            if self._managed:
                self._managed.start()
                stack.callback(self._managed.stop)
            self._publish()
            _log.info("serving", host=self._settings.host, port=bound.getsockname()[1], policy=self._policy.value.hash)
            gc.freeze()  # the libraries' objects stay, so spare each full collection the walk over them
            async with asyncio.TaskGroup() as tasks:
                upkeep = tasks.create_task(self._keep_current())
                self._server.listener.start(bound, tasks)
                await self._server.serve()
                upkeep.cancel()
            _log.info("stopped")

    async def _keep_current(self) -> None:
        version_due = time.monotonic() + VERSION_SECONDS
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._server.listener.check_times()
            await asyncio.to_thread(lambda: [file.poll() for file in self._files])
            self._reviewer.policy = self._policy.value
            if self._facts:
                self._facts.check_age()
                if time.monotonic() > version_due:
                    version_due += VERSION_SECONDS
                    asyncio.get_running_loop().run_in_executor(None, self._facts.refresh_version)
            self._publish()

    def _publish(self) -> None:
        metrics = self._metrics
        for file in (self._certificate, self._policy):
            metrics.reload_failed.labels(file.name).set(file.error is not None)
        metrics.policy.clear()
        metrics.policy.labels(self._policy.value.hash).set(1)
        metrics.certificate_expiry.set(self._certificate.value.expiry.timestamp())
        metrics.nodes.set(len(self._cluster.nodes))
        for name, watch in self._facts.watches.items() if self._facts else ():
            metrics.watch_age.labels(name).set(watch.age())

    def _readiness(self) -> tuple[bool, object]:
        """Once synced, an API outage leaves us ready: answers from old data beat no answers."""
        watches = self._facts.watches if self._facts else {}
        trusted = self._managed is None or self._managed.ready
        ready = trusted and not self._server.should_exit and all(watch.synced for watch in watches.values())
        return ready, {
            "ready": ready,
            "draining": self._server.should_exit,
            "policy": {"hash": self._reviewer.policy.hash, "error": self._policy.error},
            "certificate": {
                "expires": self._certificate.value.expiry.isoformat(),
                "error": self._certificate.error
                or (None if trusted else "waiting for a certificate that the API server trusts"),
            },
            "watches": {
                name: {"synced": watch.synced, "ageSeconds": round(watch.age(), 1), "error": watch.error}
                for name, watch in watches.items()
            },
        }
