"""A kubeconfig means to podqos what it means to kubectl."""

import base64
import json
import os
import select
import socket
import socketserver
import subprocess
import threading
import time
import warnings
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from lab.tools import bin_dir
from webhook.cluster import kubeconfig
from webhook.cluster.client import Client, ClusterError
from webhook.cluster.transport import proxy_for

GRANT = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "granted"}}
PLUGIN = {"exec": {"apiVersion": GRANT["apiVersion"], "command": "echo", "args": [json.dumps(GRANT)]}}
CERTIFICATE = {"client-certificate": "user.crt", "client-key": "user.key"}


def write_certificate(server, folder):
    pair = server.certificate_for("holder")
    (folder / "user.crt").write_text(pair.pem)
    (folder / "user.key").write_text(pair.key_pem)


@pytest.fixture(scope="module")
def seen_from_both():
    """Who each of kubectl and podqos is to a server, given KUBECONFIG."""
    kubectl = bin_dir() / "kubectl"  # before `server` moves HOME, and the tools' cache with it

    def ask(server):
        server.answer({})
        server.answer({})
        subprocess.run([kubectl, "get", "--raw", "/version"], check=True, stdin=subprocess.DEVNULL)
        Client.connect().request("GET", "/version")
        return [(r.path, r.authorization, r.user, r.headers["Impersonate-User"]) for r in server.requests]

    return ask


@pytest.mark.parametrize(
    ("user", "cluster"),
    [
        ({"token": "a", "as": "b"}, {}),
        ({"token": "a", "tokenFile": "token"}, {}),
        ({"token": "a", "tokenFile": "absent"}, {}),
        ({"token": "", "tokenFile": "token"}, {"certificate-authority-data": "", "proxy-url": ""}),
        ({"username": "a", "password": "b"}, {}),
        (CERTIFICATE | {"client-certificate-data": "", "client-key-data": ""}, {}),
        (PLUGIN, {}),
        (PLUGIN | {"token": "a"}, {}),
        (PLUGIN | CERTIFICATE, {}),
        ({"token": "a"}, {"certificate-authority": "", "insecure-skip-tls-verify": True}),
    ],
)
def test_the_user_is_kubectls(server, seen_from_both, monkeypatch, user, cluster):
    (server.folder / "token").write_text("filed")
    write_certificate(server, server.folder)
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(user, cluster))
    with warnings.catch_warnings(record=True) as caught:
        kubectl, podqos = seen_from_both(server)
    assert (podqos, caught) == (kubectl, [])


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_no_token_is_sent_without_tls(server, seen_from_both, plain_server, monkeypatch, scheme):
    cluster = {"server": f"{scheme}127.0.0.1:{plain_server.server_port}"}
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(cluster=cluster))
    assert seen_from_both(plain_server) == [("/version", None, None, None)] * 2


def test_a_relative_path_starts_from_the_file_that_names_it(server, seen_from_both, monkeypatch):
    (folder := server.folder / "elsewhere").mkdir()
    write_certificate(server, folder)
    (folder / "users").write_text(json.dumps({"users": [{"name": "test", "user": CERTIFICATE}]}))
    monkeypatch.setenv("KUBECONFIG", f"{folder / 'users'}{os.pathsep}{server.kubeconfig()}")
    assert seen_from_both(server) == [("/version", None, "holder", None)] * 2


def test_a_kubeconfig_may_be_a_pipe(server):
    text = Path(server.kubeconfig(cluster={"certificate-authority": ""})).read_text()
    os.mkfifo(pipe := server.folder / "pipe")
    threading.Thread(target=pipe.write_text, args=(text,), daemon=True).start()
    assert Client.connect(str(pipe)).namespace == "test"


def test_a_kubeconfig_with_no_context_gives_way_to_the_service_account(server, monkeypatch):
    (server.folder / "config").write_text('current-context: ""')
    monkeypatch.setenv("KUBECONFIG", str(server.folder / "config"))
    with pytest.raises(ClusterError, match="has no current-context"):
        Client.connect()
    for name in ("token", "namespace"):
        (server.folder / name).write_text("own")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", server.folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    assert Client.connect().namespace == "own"


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"token": "a", "as-groups": ["b"]}, "need a user to impersonate"),
        ({"token": "a", "as": "b", "as-groups": "c"}, "malformed"),
        ({"token": "a", "as": "b\r\nc"}, "HTTP forbids"),
        ({"auth-provider": {"name": "azure"}}, "gave no token"),
    ],
)
def test_a_user_that_cannot_be_honoured_sends_nothing(server, user, message):
    with pytest.raises(ClusterError, match=message):
        server.client(user).version()
    assert not server.requests


def id_token(expiry):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': int(expiry)}).encode()).decode().rstrip('=')}.x"


@pytest.fixture
def expired_login(server):
    """The scripted server is the identity provider too."""
    url = f"https://127.0.0.1:{server.server_port}"
    settings = {"idp-issuer-url": url, "client-id": "kubectl", "id-token": id_token(1), "refresh-token": "first"}
    server.answer({"token_endpoint": f"{url}/token"})
    return server.kubeconfig({"auth-provider": {"name": "oidc", "config": settings}})


def test_an_untrusted_identity_provider_is_asked_nothing(server, expired_login):
    with pytest.raises(ClusterError, match="auth-provider failed"):
        Client.connect(expired_login).version()
    assert not server.requests


def test_an_oidc_token_is_renewed_and_saved(server, expired_login, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "ca.crt"))
    # The scripted server's certificates would fail the checks that urllib3 adds from Python 3.13.
    monkeypatch.setattr("urllib3.util.ssl_.sys", type("Old", (), {"version_info": (3, 11, 0)}))
    token = id_token(time.time() + 60)
    server.answer({"access_token": "a", "id_token": token, "refresh_token": "second"})
    client = Client.connect(expired_login)
    for _ in range(2):
        server.answer({})
        client.request("GET", "/version")
    assert [each.authorization for each in server.requests[2:]] == [f"Bearer {token}"] * 2
    saved = yaml.safe_load(Path(expired_login).read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (saved["refresh-token"], len(saved)) == ("second", 4)


@pytest.mark.parametrize(
    ("server_url", "environment", "proxy"),
    [
        ("https://api.test", {"HTTPS_PROXY": "http://a", "https_proxy": "http://b"}, "http://a"),
        ("https://api.test", {"https_proxy": "a:3128"}, "http://a:3128"),
        ("https://api.test", {"HTTP_PROXY": "http://a", "ALL_PROXY": "http://a"}, None),
        ("https://api.test", {"HTTPS_PROXY": "http://a", "NO_PROXY": "b, *.test"}, None),
        ("https://10.96.0.1", {"HTTPS_PROXY": "http://a", "no_proxy": "10.96.0.0/12"}, None),
        ("https://127.0.0.1:6443", {"HTTPS_PROXY": "http://a"}, None),
        ("https://[::1]:6443", {"HTTPS_PROXY": "http://a"}, None),
        ("https://localhost:6443", {"HTTPS_PROXY": "http://a"}, None),
    ],
)
def test_the_environments_proxy_is_chosen_as_go_chooses_it(monkeypatch, server_url, environment, proxy):
    monkeypatch.setattr(os, "environ", environment)
    assert proxy_for(server_url, None) == proxy


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {upstream: self.connection, self.connection: upstream}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


def test_a_proxy_url_has_its_login_and_ignores_no_proxy(server, seen_from_both, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.logins, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        cluster = {"proxy-url": f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"}
        monkeypatch.setenv("KUBECONFIG", server.kubeconfig(cluster=cluster))
        kubectl, podqos = seen_from_both(server)
        proxy.shutdown()
    assert kubectl == podqos
    assert proxy.logins == [f"Basic {base64.b64encode(b'me:p@ss').decode()}"] * 2
