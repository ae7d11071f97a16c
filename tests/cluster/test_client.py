import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3

from lab.control_plane import free_ports
from webhook.cluster import credentials
from webhook.cluster.client import Client, ClusterError

VERSION = {"gitVersion": "v1.34.3"}


def call(server, client):
    server.answer(VERSION)
    assert client.version() == "v1.34.3"
    return server.requests[-1]


def plugin(server, script):
    path = server.folder / "plugin"
    path.write_text(f"#!/bin/sh\ncd {server.folder}\n{script}\n")
    path.chmod(0o700)
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "interactiveMode": "Never"}
    }


def grant(server, **status):
    (server.folder / "grant.json").write_text(json.dumps({"kind": "ExecCredential", "status": status}))


@pytest.mark.parametrize("source", ["service account", "kubeconfig"])
def test_the_current_token_is_always_sent(server, monkeypatch, source):
    token = server.folder / "token"
    token.write_text("first\n")
    (server.folder / "namespace").write_text("test")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", server.folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    client = Client.connect() if source == "service account" else server.client({"tokenFile": "token"})

    assert client.namespace == "test"
    assert call(server, client).authorization == "Bearer first"
    token.write_text("second")
    assert call(server, client).authorization == "Bearer second"
    token.write_text("")
    assert call(server, client).authorization == "Bearer second"


def test_a_plugin_runs_again_only_on_expiry_or_refusal(server):
    client = server.client(plugin(server, "cat grant.json"))
    grant(server, token="expired", expirationTimestamp="2001-01-01T00:00:00Z")
    assert call(server, client).authorization == "Bearer expired"
    grant(server, token="lasting")
    assert call(server, client).authorization == "Bearer lasting"
    grant(server, token="renewed")
    assert call(server, client).authorization == "Bearer lasting"
    server.answer(status=401)
    assert call(server, client).authorization == "Bearer renewed"


def test_a_plugins_certificate_is_renewed(server):
    client = server.client(plugin(server, "cat grant.json"))
    for user in ("first", "second"):
        pair = server.certificate_for(user)
        grant(
            server,
            clientCertificateData=pair.pem,
            clientKeyData=pair.key_pem,
            expirationTimestamp="2001-01-01T00:00:00Z",
        )
        assert call(server, client).user == user


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo please log in >&2; exit 3", "exited with 3: please log in"),
        ("echo hi", "no ExecCredential"),
        ("exec sleep 9", "did not finish"),
    ],
)
def test_a_failed_plugin_is_an_error_not_an_anonymous_request(server, monkeypatch, script, message):
    monkeypatch.setattr(credentials, "PLUGIN_TIMEOUT", 0.5)
    with pytest.raises(ClusterError, match=message):
        server.client(plugin(server, script)).version()
    assert not server.requests


def test_an_old_ca_needs_the_setting_where_python_is_strict(server, monkeypatch):
    # urllib3 turns strict checks on from Python 3.13.
    monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(version_info=(3, 13, 0)))
    assert call(server, server.client()).authorization == "Bearer s3cret"
    monkeypatch.delenv("PODQOS_LEGACY_CA")
    with pytest.raises(ClusterError, match="set PODQOS_LEGACY_CA=true"):
        server.client().version()


@pytest.mark.parametrize("cluster", [{"certificate-authority": "other-ca.crt"}, {"tls-server-name": "other.test"}])
def test_the_old_ca_setting_keeps_chain_and_name_checks(server, cluster):
    with pytest.raises(ClusterError, match="cannot verify the server's certificate"):
        server.client(cluster=cluster).version()
    assert not server.requests


def test_kubeconfigs_merge_as_kubectl_merges_them(server, monkeypatch):
    paths = [str(server.folder / "absent"), server.kubeconfig(name="one"), server.kubeconfig(name="two")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    assert Client.connect().namespace == "one"
    assert Client.connect(context="two").namespace == "two"
    with pytest.raises(ClusterError, match="no context 'three'"):
        Client.connect(context="three")
    with pytest.raises(ClusterError, match="absent is missing"):
        Client.connect(paths[0])


@pytest.mark.parametrize(("old", "new"), [('"user": {', '"usr": {'), ('s3cret"', "s3cret"), ("s3cret", r"s3cret\nx")])
def test_errors_never_quote_a_token(server, old, new):
    path = Path(server.kubeconfig())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ClusterError) as caught:
        Client.connect(str(path)).version()
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_retry_after_is_honoured_within_the_timeout(server):
    client = server.client()
    server.answer(status=429, headers={"Retry-After": "1"})
    assert call(server, client).at - server.requests[0].at >= 1
    server.answer(status=429, headers={"Retry-After": "60"})
    with pytest.raises(ClusterError) as caught:
        client.version()
    assert (caught.value.status, caught.value.retry_after) == (429, 60)


@pytest.mark.parametrize("chunks", [[], [b" "] * 100], ids=["silent", "trickling"])
def test_a_slow_answer_times_out(server, chunks):
    server.answer(*chunks, then="hang", pause=0.05)
    client, started = server.client(), time.monotonic()
    with pytest.raises(ClusterError, match=r"timed out after 0\.3 s"):
        client.request("GET", "/version", timeout=0.3)
    assert time.monotonic() - started < 2


def test_failures_name_their_cause(server):
    server.answer(b"<html>", status=502)
    with pytest.raises(ClusterError, match=r"^GET /version: 502 Bad Gateway$"):
        server.client().version()
    with pytest.raises(ClusterError, match=r"cannot connect: Connection refused$") as caught:
        server.client(cluster={"server": f"https://127.0.0.1:{free_ports(1)[0]}"}).version()
    assert caught.value.status is None and caught.value.__cause__


def test_connections_are_reused(server):
    client = server.client()
    assert call(server, client).port == call(server, client).port


def test_the_kubernetes_package_loads_late_and_without_its_models(server):
    server.answer(VERSION)
    script = f"""
import sys, webhook.cluster.watch as watch
assert "kubernetes" not in sys.modules
watch.Client.connect({server.kubeconfig()!r}).version()
print([name for name in sys.modules if name.startswith(("kubernetes.client.api.", "kubernetes.client.models."))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
