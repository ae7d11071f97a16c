"""`podqos certs`, and the managed-TLS flags of `podqos serve`."""

import os
import subprocess

import pytest

from lab.webhook import PODQOS
from webhook.admission.tls import load_certificate
from webhook.service import certs

MANAGED = "--managed-tls-secret=a --managed-tls-service=b --managed-tls-webhooks=c"


def podqos(line, folder):
    env = os.environ | {"KUBERNETES_SERVICE_HOST": ""}
    return subprocess.run([PODQOS, *line.split()], cwd=folder, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("flags", "names", "hint"),
    [
        ("--host dev.test --host 127.0.0.2", {"localhost", "dev.test"}, "podqos serve --tls-cert out/tls.crt"),
        ("--service hook -n ops", {"hook", "hook.ops", "hook.ops.svc"}, "tls.caBundle=out/ca.crt"),
    ],
)
def test_it_writes_a_private_usable_set(tmp_path, flags, names, hint):
    assert hint in podqos(f"certs out {flags}", tmp_path).stdout
    ca, certificate, key = (tmp_path / "out" / name for name in certs.FILES)
    assert {path.stat().st_mode & 0o777 for path in (ca, certificate, key)} == {0o600}
    assert certs.trusts(ca.read_bytes(), certificate.read_bytes())
    assert certs.dns_names(certificate.read_bytes()) == names
    load_certificate(certificate, key)


def test_it_overwrites_only_when_told(tmp_path):
    key = tmp_path / "tls.key"
    key.write_text("mine")
    assert "--force" in podqos("certs .", tmp_path).stderr
    assert (list(tmp_path.iterdir()), key.read_text()) == ([key], "mine")
    assert podqos("certs . --force", tmp_path).returncode == 0
    assert "PRIVATE KEY" in key.read_text() and key.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("certs --service hook", "go together"),
        ("certs --host localhost:8443", "neither a DNS name"),
        ("serve --managed-tls-secret=a", "go together"),
        (f"serve {MANAGED}", "needs a cluster"),
        (f"serve {MANAGED} --tls-cert=a --tls-key=b", "either"),
    ],
)
def test_bad_flags_are_refused(tmp_path, line, cause):
    result = podqos(line, tmp_path)
    assert result.returncode == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())
