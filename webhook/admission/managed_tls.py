"""Keeps the managed certificate current, from a thread of its own."""

import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from webhook.admission import tls
from webhook.admission.rotation import Step, Wanted, advance, is_trusted, next_step
from webhook.admission.tls_store import Snapshot
from webhook.cluster.client import Client, ClusterError
from webhook.service import certs

RETRY_SECONDS = 1.0
_STEPS_IN_A_ROW = 10  # more than a rotation needs; beyond it, something else is undoing our writes

_log = structlog.get_logger()


class Managed(NamedTuple):
    namespace: str
    secret: str
    service: str
    webhooks: str
    lifetime: int


class ManagedCertificate:
    name = "certificate"

    def __init__(self, client: Client, settings: Managed) -> None:
        self._client = client
        self._settings = settings
        self._wanted = Wanted(certs.service_hosts(settings.service, settings.namespace), settings.lifetime)
        self._stopped = threading.Event()
        self._serving: certs.KeyPair | None = None
        self.error: str | None = None
        self.value = _load(certs.self_made(certs.LOOPBACK)[1])  # lets the kubelet's probes in meanwhile

    @property
    def ready(self) -> bool:
        return self._serving is not None and time.time() < self.value.expiry.timestamp()

    def start(self) -> None:
        threading.Thread(target=self._run, name="managed-tls", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._reconcile()
                self.error = None
            except Exception as error:  # the thread must outlive any fault, or the certificate would expire
                earlier, self.error = self.error, str(error) or type(error).__name__
                if self.error != earlier:
                    _log.error("cannot keep the certificate current; will try again", error=self.error)
            pause = self._wanted.poll_seconds
            self._stopped.wait(pause if self.ready and not self.error else min(pause, RETRY_SECONDS))

    def _reconcile(self) -> None:
        settings = self._settings
        for _ in range(_STEPS_IN_A_ROW):
            seen = Snapshot(self._client, settings.namespace, settings.secret, settings.webhooks)
            now, pair = time.time(), seen.state.serving
            if pair and pair != self._serving and self._fits(pair, seen, now):
                self.value = _load(pair)
                self._serving = pair
                _log.info("serving a new certificate", expires=self.value.expiry.isoformat())
            step = next_step(seen.state, seen.bundles, self._wanted, now)
            if step is None:
                seen.disown()
                if seen.problem:
                    raise seen.problem
                return
            try:
                if step is Step.PUBLISH:
                    seen.publish()
                else:
                    seen.store(advance(step, seen.state, seen.bundles, self._wanted, now))
                _log.info(step.value)
            except ClusterError as error:
                if error.status != 409:  # another replica was first
                    raise
        raise ClusterError(f"something else keeps changing Secret {settings.secret} or caBundle of {settings.webhooks}")

    def _fits(self, pair: certs.KeyPair, seen: Snapshot, now: float) -> bool:
        named = set(self._wanted.hosts) <= certs.dns_names(pair.certificate)
        return named and is_trusted(pair.certificate, seen.bundles, now)


def _load(pair: certs.KeyPair) -> tls.Certificate:
    with tempfile.TemporaryDirectory(prefix="podqos-") as folder:  # ssl loads keys only from files
        return tls.load_certificate(*certs.write(Path(folder), b"", pair))
