"""Review bodies: recorded from the real API server, then given resources that never repeat."""

import base64
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.admission.cluster import REGISTRATION, add_namespace, create, only_in, pod_creations
from benchmarks.admission.pods import PODS, RESOURCES
from lab.control_plane import ControlPlane
from lab.webhook import eventually
from webhook.admission.tls import load_certificate

_serial = itertools.count(100)


class Template:
    def __init__(self, body: bytes) -> None:
        self.request = json.loads(body)["request"]
        self.containers = len(self.request["object"]["spec"]["containers"])
        self._pieces = body.split(_compact(RESOURCES))
        assert len(self._pieces) == self.containers + 1

    def fresh(self) -> bytes:
        """A Burstable pod, the class that takes most work, with quantities that no earlier body had."""
        return b"".join(piece + _fresh_resources() for piece in self._pieces[:-1]) + self._pieces[-1]


def _fresh_resources() -> bytes:
    n = 2 * next(_serial)
    limits = {"cpu": f"{n + 1}m", "memory": f"{(512 << 10) + n + 1}Ki"}
    return _compact({"limits": limits, "requests": {"cpu": f"{n}m", "memory": f"{(256 << 10) + n}Ki"}})


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def record(plane: ControlPlane, tls_dir: Path) -> dict[str, Template]:
    bodies: list[bytes] = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(204)
            self.end_headers()

    def review_of(pod: dict) -> bytes | None:
        bodies.clear()
        name = create(plane, "/api/v1/namespaces/record/pods", pod)["metadata"]["name"]
        plane.http.delete(f"/api/v1/namespaces/record/pods/{name}").raise_for_status()
        return bodies[0] if bodies else None

    add_namespace(plane, "record")
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        context = load_certificate(tls_dir / "tls.crt", tls_dir / "tls.key").context
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ca = base64.b64encode((tls_dir / "ca.crt").read_bytes()).decode()
        hook = {
            "name": "record.podqos.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",  # the recorder gives no verdict
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": ca},
            "rules": pod_creations(),
            **only_in("record"),
        }
        path = f"{REGISTRATION}/v1/mutatingwebhookconfigurations"
        create(plane, path, {"metadata": {"name": "record"}, "webhooks": [hook]})
        templates = {size: Template(eventually(lambda pod=pod: review_of(pod))) for size, pod in PODS.items()}
        plane.http.delete(f"{path}/record").raise_for_status()
        server.shutdown()
    return templates
