"""A scripted API server on loopback, for faults that a real one does not show on demand."""

import datetime
import ipaddress
import json
import queue
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from webhook.cluster.client import Client
from webhook.cluster.watch import Watch


def issue(name, extension, issuer=None):
    """Like an old EKS cluster's, these certificates carry no key identifiers."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer = issuer or SimpleNamespace(subject=subject, key=key)
    now = datetime.datetime.now(datetime.UTC)
    hour = datetime.timedelta(hours=1)
    builder = x509.CertificateBuilder(signer.subject, subject, key.public_key(), 1, now - hour, now + hour)
    certificate = builder.add_extension(extension, critical=True).sign(signer.key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return SimpleNamespace(
        subject=subject, key=key, pem=certificate.public_bytes(pem).decode(), key_pem=key_pem.decode()
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        peer = self.server.tls and self.connection.getpeercert()
        self.server.requests.append(
            SimpleNamespace(
                query=dict(parse_qsl(urlsplit(self.path).query)),
                path=self.path,
                headers=self.headers,
                body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                authorization=self.headers["Authorization"],
                user=peer["subject"][0][0][1] if peer else None,
                port=self.client_address[1],
                at=time.monotonic(),
            )
        )
        try:
            answer = self.server.script.get_nowait()
        except queue.Empty:
            answer = SimpleNamespace(status=200, headers={}, chunks=[], then="hang", pause=0)
        with suppress(OSError):
            self.send_response(answer.status)
            for name, value in {"Transfer-Encoding": "chunked", **answer.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in answer.chunks:
                data = chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                time.sleep(answer.pause)
            if answer.then == "end":
                self.wfile.write(b"0\r\n\r\n")
                return
        if answer.then == "hang":
            self.server.closing.wait()
        self.close_connection = True

    do_POST = do_GET

    def log_message(self, *args):
        """Keeps test output quiet."""


class ScriptedServer(ThreadingHTTPServer):
    """Gives the queued answers in order, then accepts requests and says nothing."""

    def __init__(self, folder, *, tls=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.requests, self.script, self.closing = folder, [], queue.Queue(), threading.Event()
        self.tls = tls
        self.ca = issue("ca", x509.BasicConstraints(ca=True, path_length=None))
        leaf = issue("api", x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), self.ca)
        (folder / "ca.crt").write_text(self.ca.pem)
        (folder / "other-ca.crt").write_text(issue("ca", x509.BasicConstraints(ca=True, path_length=None)).pem)
        (folder / "server.pem").write_text(leaf.pem + leaf.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        context.load_verify_locations(cadata=self.ca.pem)
        context.verify_mode = ssl.CERT_OPTIONAL
        if tls:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, *chunks, status=200, headers=None, then="end", pause=0):
        self.script.put(SimpleNamespace(status=status, headers=headers or {}, chunks=chunks, then=then, pause=pause))

    def certificate_for(self, user):
        return issue(user, x509.BasicConstraints(ca=False, path_length=None), self.ca)

    def kubeconfig(self, user=None, cluster=None, name="test"):
        cluster = {"server": f"https://127.0.0.1:{self.server_port}", "certificate-authority": "ca.crt"} | (
            cluster or {}
        )
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": "s3cret"}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return str(path)

    def client(self, user=None, cluster=None):
        return Client.connect(self.kubeconfig(user, cluster))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PODQOS_LEGACY_CA", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with ScriptedServer(tmp_path) as server:
        yield server


@pytest.fixture
def plain_server(tmp_path_factory):
    with ScriptedServer(tmp_path_factory.mktemp("plain"), tls=False) as server:
        yield server


@pytest.fixture
def eventually():
    def wait(condition, timeout=10):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.005)

    return wait


@pytest.fixture
def follow():
    """Starts a watch that keeps objects by name, as its users do."""
    watches = []

    def start(client, path, type, **options):
        state = SimpleNamespace(objects={}, lists=0)

        def on_list(items):
            state.objects = {item.metadata.name: item for item in items}
            state.lists += 1

        def on_event(item, deleted):
            if deleted:
                del state.objects[item.metadata.name]
            else:
                state.objects[item.metadata.name] = item

        watches.append(Watch(client, path, type, on_list=on_list, on_event=on_event, **options))
        watches[-1].start()
        return watches[-1], state

    yield start
    for watch in watches:
        watch.stop()
