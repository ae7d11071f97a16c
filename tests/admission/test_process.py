"""Starting, reloading and stopping `podqos serve`."""

import errno
import json
import os
import signal
import socket
import ssl
import subprocess

import httpx2
import pytest

from lab.webhook import PODQOS, Webhook, eventually
from tests.admission.builders import HEADER, POLICY, SOFT, patch_of, pod, review
from webhook.admission.tls import write_throwaway
from webhook.service.reloading import Reloading

OFFLINE = {name: value for name, value in os.environ.items() if name != "KUBERNETES_SERVICE_HOST"}


def test_with_no_flags_it_serves_on_loopback_with_a_throwaway_certificate():
    with subprocess.Popen([PODQOS, "serve"], stderr=subprocess.PIPE, env=OFFLINE) as process:
        try:
            ca = json.loads(process.stderr.readline())["ca"]
            serving = json.loads(process.stderr.readline())
            assert (serving["host"], serving["port"]) == ("127.0.0.1", 8443)
            with httpx2.Client(verify=ssl.create_default_context(cafile=ca), trust_env=False) as client:
                assert patch_of(client.post("https://127.0.0.1:8443/mutate", json=review(pod())).json()["response"])
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
            assert not os.path.exists(ca)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--port={busy}", "in use"),
        ("--tls-cert=tls.crt --tls-key=junk", "PEM"),
        ("--tls-cert=ca.crt --tls-key=tls.key", "not the certificate's"),
        ("--tls-cert=tls.crt --tls-key=absent", "absent"),
        ("--policy=junk", "junk:"),
    ],
)
def test_a_bad_start_exits_2_and_names_the_cause(tmp_path, flags, cause):
    write_throwaway(tmp_path, "localhost")
    (tmp_path / "junk").write_text(HEADER + "enforcment: all\n")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        command = [PODQOS, "serve", "--port=0", *flags.format(busy=busy.getsockname()[1]).split()]
        result = subprocess.run(command, cwd=tmp_path, env=OFFLINE, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert cause in result.stderr and "Traceback" not in result.stderr and "a fault in podqos" not in result.stderr


def test_sigterm_turns_unready_keeps_answering_and_exits_0():
    with Webhook("--drain-seconds=2") as webhook:
        assert webhook.http.get("/readyz").status_code == 200
        webhook.process.terminate()
        eventually(lambda: webhook.http.get("/readyz").status_code == 503)
        with httpx2.Client(verify=webhook.tls, trust_env=False) as fresh:
            assert patch_of(fresh.post(f"{webhook.url}/mutate", json=review(pod())).json()["response"])
        webhook.http.close()  # unlike Go's, an idle Python client never answers the server's TLS goodbye
        assert webhook.process.wait(30) == 0
        assert {json.loads(line)["level"] for line in webhook.log().splitlines()} == {"info"}


def test_once_drained_it_refuses_connections_and_finishes_the_review_in_hand():
    """A refused client can go to another replica. One that is accepted and then cut off cannot."""
    body = json.dumps(review(pod())).encode()
    with Webhook("--drain-seconds=0") as webhook:
        address = "127.0.0.1", webhook.port

        def is_refused():
            with socket.socket() as probe:
                return probe.connect_ex(address) == errno.ECONNREFUSED

        with webhook.tls.wrap_socket(socket.create_connection(address, 30), server_hostname=address[0]) as slow:
            slow.sendall(b"POST /mutate HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
            assert slow.recv(100).startswith(b"HTTP/1.1 100")
            webhook.process.terminate()
            eventually(is_refused)
            slow.sendall(body)
            assert slow.recv(100).startswith(b"HTTP/1.1 200")


def test_files_are_followed_while_it_drains():
    """The same loop times out stalled requests."""
    with Webhook("--drain-seconds=60", policy=HEADER) as webhook:
        webhook.process.terminate()
        eventually(lambda: webhook.http.get("/readyz").status_code == 503)
        for policy in (POLICY, "defaults: ["):
            before = webhook.http.get("/readyz").json()["policy"]
            (webhook.dir / "policy.yaml").write_text(policy)
            eventually(lambda before=before: webhook.http.get("/readyz").json()["policy"] != before, 10)


def test_the_policy_is_reloaded_and_a_bad_one_leaves_the_last_good():
    with Webhook(policy=HEADER) as webhook:

        def is_raised():
            response = webhook.http.post("/mutate", json=review(pod(annotations=SOFT), "granted"))
            return "12Gi" in str(patch_of(response.json()["response"]))

        assert not is_raised()
        (webhook.dir / "policy.yaml").write_text(POLICY)
        eventually(is_raised)
        (webhook.dir / "policy.yaml").write_text("defaults: [")
        eventually(lambda: 'podqos_reload_failed{file="policy"} 1' in webhook.http.get("/metrics").text)
        assert is_raised() and webhook.http.get("/readyz").is_success


def test_a_swapped_certificate_is_served_and_a_mismatched_pair_is_refused():
    """The kubelet updates a Secret's volume by replacing its `..data` link."""
    with Webhook() as webhook:
        volume = webhook.dir

        def swap(version):
            (volume / "next").symlink_to(version)
            (volume / "next").replace(volume / "..data")

        def serves(version):
            served = ssl.get_server_certificate(("127.0.0.1", webhook.port))
            return served == (volume / version / "tls.crt").read_text()

        for version in ("first", "second", "mismatched"):
            (volume / version).mkdir()
            write_throwaway(volume / version, "localhost")
        (volume / "mismatched/tls.key").write_bytes((volume / "first/tls.key").read_bytes())
        swap("first")
        for name in ("tls.crt", "tls.key"):
            (volume / name).unlink()
            (volume / name).symlink_to(f"..data/{name}")
        eventually(lambda: serves("first") and webhook.http.get("/healthz").is_success)
        swap("second")
        eventually(lambda: serves("second") and webhook.http.get("/healthz").is_success)
        swap("mismatched")
        eventually(lambda: webhook.http.get("/readyz").json()["certificate"]["error"])
        assert serves("second")


@pytest.mark.parametrize(("error", "finally_"), [(OSError("too many open files"), "new"), (RecursionError(), "old")])
def test_no_failed_load_escapes_and_a_failed_read_is_tried_again(tmp_path, error, finally_):
    outcomes = iter(["old", error, "new"])

    def load():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    file = Reloading("policy", load, tmp_path / "file")
    (tmp_path / "file").touch()
    for _ in range(4):
        file.poll()
    assert (file.value, file.error is None) == (finally_, finally_ == "new")
