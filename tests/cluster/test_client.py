import base64
import gzip
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3

from lab.control_plane import free_ports
from webhook.cluster import client as client_module
from webhook.cluster import kubeconfig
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
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", server.folder)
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
    monkeypatch.setattr("webhook.cluster.plugin.PLUGIN_TIMEOUT", 0.5)
    with pytest.raises(ClusterError, match=message):
        server.client(plugin(server, script)).version()
    assert not server.requests


def test_signing_in_does_not_use_up_the_requests_time(server):
    grant(server, token="slow")
    server.answer(VERSION)
    assert server.client(plugin(server, "sleep 2.1; cat grant.json")).request("GET", "/version", timeout=2)


def test_requests_that_are_refused_together_run_the_plugin_once(server, monkeypatch):
    grant(server, token="any")
    client, together = server.client(plugin(server, "echo >>runs; cat grant.json")), threading.Barrier(4)
    refusal = client_module._refusal
    monkeypatch.setattr(client_module, "_refusal", lambda *args: (together.wait(30), refusal(*args))[1])
    for status in [401] * 4 + [200] * 4:
        server.answer(VERSION, status=status)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: client.version(), range(4))) == {"v1.34.3"}
    assert (server.folder / "runs").read_text() == "\n\n"


def test_a_plugin_is_given_the_ca_itself(server):
    grant(server, token="any")
    user = plugin(server, 'echo "$KUBERNETES_EXEC_INFO" >info; cat grant.json')
    call(server, server.client({"exec": user["exec"] | {"provideClusterInfo": True}}))
    cluster = json.loads((server.folder / "info").read_text())["spec"]["cluster"]
    assert base64.b64decode(cluster["certificate-authority-data"]).decode() == server.ca.pem


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "./absent", "installHint": "Ask for\nthe login tool"}, "Ask for the login tool"),
        ({"interactiveMode": "Always"}, "not a terminal"),
    ],
)
def test_a_plugin_that_cannot_run_says_why(server, settings, message):
    with pytest.raises(ClusterError, match=message):
        server.client({"exec": plugin(server, "")["exec"] | settings}).version()


def test_a_plugins_prompt_reaches_a_terminal(server, monkeypatch, capfd):
    grant(server, token="any")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    call(server, server.client(plugin(server, "echo enter the code >&2; cat grant.json")))
    assert "enter the code" in capfd.readouterr().err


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


@pytest.mark.parametrize("status", [500, 503, 504])
def test_a_server_error_is_tried_again_only_when_it_asks(server, status):
    client = server.client()
    server.answer(status=status, headers={"Retry-After": "0"})
    call(server, client)
    server.answer(status=status)
    with pytest.raises(ClusterError, match=str(status)):
        client.version()


def test_a_list_goes_on_past_an_expired_snapshot(server):
    server.answer({"metadata": {"continue": "old"}, "items": [1]})
    server.answer({"code": 410, "metadata": {"continue": "new"}}, status=410)
    server.answer({"metadata": {}, "items": [2]})
    assert list(server.client().list("/things", int)) == [1, 2]
    assert [request.query.get("continue") for request in server.requests] == [None, "old", "new"]


def test_answers_are_compressed_unless_the_kubeconfig_says_not(server):
    server.answer(gzip.compress(b"x" * 500_000), headers={"Content-Encoding": "gzip"})
    assert server.client().request("GET", "/large") == b"x" * 500_000
    call(server, server.client(cluster={"disable-compression": True}))
    assert [request.headers["Accept-Encoding"] for request in server.requests] == ["gzip", "identity"]


def test_an_emulated_version_wins_over_the_binarys(server):
    server.answer(VERSION | {"emulationMajor": "1", "emulationMinor": "33"})
    assert server.client().version() == "v1.33"


@pytest.mark.parametrize("chunks", [[], [b" "] * 100], ids=["silent", "trickling"])
def test_a_slow_answer_times_out(server, chunks):
    server.answer(*chunks, then="hang", pause=0.05)
    client, started = server.client(), time.monotonic()
    with pytest.raises(ClusterError, match=r"timed out after 0\.3 s"):
        client.request("GET", "/version", timeout=0.3)
    assert time.monotonic() - started < 2


def test_failures_name_their_cause(server):
    server.answer(b"pod does not exist\n", status=404, headers={"Content-Type": "text/plain; charset=utf-8"})
    with pytest.raises(ClusterError, match=r"404 Not Found: pod does not exist$"):
        server.client().version()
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
