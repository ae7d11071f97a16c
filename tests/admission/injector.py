"""Another vendor's webhook, which adds the sidecar that a pod's annotation describes."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab.webhook import POD_RULE, configuration
from webhook.admission.tls import load_certificate


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = review.pop("request")
        sidecar = json.loads(request["object"]["metadata"]["annotations"]["sidecar"])
        patch = [
            {"op": "add", "path": "/spec/containers/-", "value": sidecar},
            {"op": "add", "path": "/metadata/annotations/injected", "value": "x" * 500},
        ]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def with_sidecar(pod, order, sidecar):
    pod["metadata"]["labels"]["inject"] = order
    pod["metadata"]["annotations"]["sidecar"] = json.dumps(sidecar)
    return pod


@contextmanager
def injector(plane, certificates):
    """Registered twice: webhooks run in the order of their configurations' names."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        context = load_certificate(certificates / "tls.crt", certificates / "tls.key").context
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, ca = f"https://127.0.0.1:{server.server_port}/inject", certificates / "ca.crt"
        both = "".join(
            configuration("Mutating", name, url, ca, rules=[POD_RULE], objectSelector={"matchLabels": {"inject": when}})
            for name, when in (("a-injector", "before"), ("z-injector", "after"))
        )
        plane.kubectl("create", "-f", "-", input=both)
        try:
            yield
        finally:
            plane.kubectl("delete", "-f", "-", input=both)
            server.shutdown()
