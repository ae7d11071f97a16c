"""The managed certificate's state in the cluster: one Secret, and the caBundles of two configurations."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import msgspec

from webhook.admission.rotation import Retired, State
from webhook.cluster.client import Client, ClusterError
from webhook.cluster.ownership import disown
from webhook.service import certs
from webhook.service.certs import KeyPair

TIMEOUT = 5.0
_PAIRS = ("ca", "tls", "next-ca")
_PROGRESS = "rotation.json"
_KEYS = {_PROGRESS, *(f"{name}.{suffix}" for name in _PAIRS for suffix in ("crt", "key"))}


class _Progress(msgspec.Struct, rename="camel"):
    published_at: float | None = None
    retired: tuple[Retired, ...] = ()


def decode(data: dict[str, bytes]) -> State:
    """Leaves out whatever is unusable, so that it is made again."""
    ca, serving, next_ca = (KeyPair(data.get(f"{name}.crt", b""), data.get(f"{name}.key", b"")) for name in _PAIRS)
    progress = _Progress()
    with suppress(msgspec.DecodeError, UnicodeError):
        progress = msgspec.json.decode(data.get(_PROGRESS, b""), type=_Progress)
    state = State(retired=tuple(old for old in progress.retired if certs.split(old.certificate)))
    if certs.can_sign(next_ca):
        state = state._replace(next_ca=next_ca, published_at=progress.published_at)
    if not certs.can_sign(ca):
        return State() if any((*ca, *serving)) else state  # only a fresh start keeps a lost CA in the bundle
    usable = certs.is_pair(serving) and certs.trusts(ca.certificate, serving.certificate)
    return state._replace(ca=ca, serving=serving if usable else None)


def encode(state: State) -> dict[str, bytes]:
    data = {_PROGRESS: msgspec.json.encode(_Progress(state.published_at, state.retired))}
    for name, pair in zip(_PAIRS, (state.ca, state.serving, state.next_ca), strict=True):
        if pair:
            data |= {f"{name}.crt": pair.certificate, f"{name}.key": pair.key}
    return data


class Snapshot:
    """One reading. A write gets a 409 if its object has changed since."""

    def __init__(self, client: Client, namespace: str, secret: str, webhooks: str) -> None:
        self._client = client
        self._configurations: dict[str, Any] = {}
        self.bundles: list[bytes | None] = []
        self.problem: ClusterError | None = None
        # These come before the Secret, so that we never replace a bundle with one from an older state.
        for kind in ("mutating", "validating"):
            path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{webhooks}"
            try:
                self._configurations[path] = self._get(path)
                self.bundles += _bundles(self._configurations[path])
            except ClusterError as error:
                if error.status not in (403, 404):
                    raise
                self.problem = error
                self.bundles.append(None)
        self._secret_path = f"/api/v1/namespaces/{namespace}/secrets/{secret}"
        self._secret = self._get(self._secret_path)
        self.state = decode({key: b64decode(value or "") for key, value in self._secret.get("data", {}).items()})

    def store(self, state: State) -> None:
        data = {key: value for key, value in self._secret.get("data", {}).items() if key not in _KEYS}
        data |= {key: b64encode(value).decode() for key, value in encode(state).items()}
        self._client.request("PUT", self._secret_path, body=self._secret | {"data": data}, timeout=TIMEOUT)

    def publish(self) -> None:
        wanted = self.state.bundle
        for path, configuration in self._configurations.items():
            patch = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": b64encode(wanted).decode()}
                for index, bundle in enumerate(_bundles(configuration))
                if bundle != wanted
            ]
            if patch:
                # The version holds the indexes to the list that we read. A failed `test` would give a vaguer 422.
                version = configuration["metadata"]["resourceVersion"]
                patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
                kind = "application/json-patch+json"
                self._client.request("PATCH", path, body=patch, content_type=kind, timeout=TIMEOUT)

    def disown(self) -> None:
        """So that the chart can later set a caBundle of the user's own."""
        for path, configuration in self._configurations.items():
            disown(self._client, path, configuration["metadata"], TIMEOUT)

    def _get(self, path: str) -> Any:
        return self._client.get(path, dict, timeout=TIMEOUT)


def _bundles(configuration: Any) -> list[bytes]:
    return [b64decode(hook["clientConfig"].get("caBundle", "")) for hook in configuration.get("webhooks", ())]
