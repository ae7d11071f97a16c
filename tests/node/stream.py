"""A steady stream of pod creations, and of new TLS connections to the webhook's Service."""

import base64
import socket
import ssl
from contextlib import contextmanager

from cryptography import x509

from lab.background import repeating
from lab.node import container, pod
from webhook.core.asks import DECISION

PODS = "/api/v1/namespaces/default/pods"
CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podqos"


class Stream:
    def __init__(self, node, address):
        self.node, self.address = node, address
        self.created, self.failures, self.certificates = 0, [], set()

    @property
    def authorities(self):
        identifier = x509.AuthorityKeyIdentifier
        return {each.extensions.get_extension_for_class(identifier).value.key_identifier for each in self.certificates}

    @contextmanager
    def running(self):
        with repeating(lambda _: (self._create(), self._connect()), 0.5):
            yield self

    def _create(self):
        """The gate keeps the pod off the node, which could not start so many."""
        self.created += 1
        name = f"stream-{self.created}"
        gated = pod(name, container(requests={"memory": "64Mi"}), schedulingGates=[{"name": "lab.podqos.io/hold"}])
        response = self.node.http.post(PODS, json=gated)
        if not response.is_success or DECISION not in response.json()["metadata"].get("annotations", {}):
            self.failures.append(f"{name}: {response.status_code} {response.text[:200]}")
        self.node.http.delete(f"{PODS}/{name}")

    def _connect(self):
        """The API server keeps its connections open, so its reviews alone would not show a bad certificate."""
        bundle = self.node.http.get(CONFIGURATION).json()["webhooks"][0]["clientConfig"]["caBundle"]
        context = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        try:
            with self.node.box.entered():
                plain = socket.create_connection((self.address, 443), timeout=30)
            with plain, context.wrap_socket(plain, server_hostname="podqos-webhook.podqos.svc") as secured:
                self.certificates.add(x509.load_der_x509_certificate(secured.getpeercert(binary_form=True)))
        except OSError as error:
            self.failures.append(f"connection {self.created}: {error}")
