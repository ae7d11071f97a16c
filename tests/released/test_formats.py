"""Each stored format of 0.2.0 opens whole."""

import json

import msgspec

from tests.audit.command import audit
from tests.released import RELEASE
from webhook.core.record import read_record
from webhook.enforcer.journal import parse_journal
from webhook.manifests.policy_file import load_policy


def test_the_policy_keeps_the_hash_that_its_pods_carry():
    assert load_policy(RELEASE / "policy.yaml").hash == json.loads((RELEASE / "decision.json").read_text())["policy"]


def test_the_decision():
    text = (RELEASE / "decision.json").read_text()
    assert msgspec.json.decode(msgspec.json.encode(read_record(text))) == json.loads(text)


def test_the_journal():
    data = (RELEASE / "journal.json").read_bytes()
    record = parse_journal(data)
    kept, written = json.loads(msgspec.json.encode(record)), json.loads(data)
    assert set(kept.pop("admitted")) == set(written.pop("admitted"))
    assert {key: kept[key] for key in written} == written


def test_the_baseline():
    assert audit(RELEASE, "-f", "pod.yaml", "--fail-on=note").returncode == 1
    assert audit(RELEASE, "-f", "pod.yaml", "--fail-on=note", "--baseline=baseline.json").returncode == 0
