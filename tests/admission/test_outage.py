"""Neither side's absence stops the other."""

from lab.control_plane import free_ports
from lab.webhook import Webhook, eventually
from tests.admission.builders import POLICY, SOFT, patch_of, pod, review


def test_pods_are_admitted_while_the_webhook_is_down(control_plane):
    with Webhook() as webhook, webhook.registered(control_plane, failure_policy="Ignore"):
        webhook.process.kill()
        webhook.process.wait()
        response = control_plane.http.post("/api/v1/namespaces/default/pods?dryRun=All", json=pod())
    assert response.is_success
    assert "annotations" not in response.json()["metadata"]


def test_with_no_api_server_it_lives_unready_and_raises_no_limit(control_plane, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    absent = f"https://127.0.0.1:{free_ports(1)[0]}"
    kubeconfig.write_text(control_plane.kubeconfig.read_text().replace(control_plane.url, absent))
    with Webhook("--kubeconfig", kubeconfig, "--drain-seconds=0", policy=POLICY) as webhook:
        eventually(lambda: webhook.http.get("/readyz").json()["watches"]["nodes"]["error"])
        assert webhook.http.get("/readyz").status_code == 503
        response = webhook.http.post("/mutate", json=review(pod(annotations=SOFT), "granted")).json()["response"]
        assert [operation["path"].split("/")[1] for operation in patch_of(response)] == ["metadata"] * 2
        assert "cannot see" in response["warnings"][0]
        webhook.process.terminate()
        assert webhook.process.wait(30) == 0
        assert "Traceback" not in webhook.log()
