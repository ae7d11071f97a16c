"""Findings keep their lines when workloads' texts wait on disk, and when the disk refuses them."""

import io
import json
import tempfile

import pytest
import yaml

from lab.plan_workloads import container, workload
from webhook.core.decide import Cluster
from webhook.core.policy import Policy
from webhook.manifests import shelf
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import read_paths

LIMIT_RANGE = {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [{"type": "Pod", "min": {"cpu": "2"}}]}}
OBJECTS = [*(workload(f"café-{number}", 1, container("1")) for number in range(4)), LIMIT_RANGE]
TEXTS = [
    yaml.safe_dump_all(OBJECTS, allow_unicode=True),
    "\n".join(json.dumps(each, indent=1) for each in OBJECTS),
    yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
]


class NearlyFull(io.BytesIO):
    def write(self, data):
        return super().write(data[: 1000 - self.tell()])


def read_only(**_):
    raise FileNotFoundError("No usable temporary directory found")


@pytest.mark.parametrize("text", TEXTS, ids=["yaml", "json", "list"])
@pytest.mark.parametrize("disk", [tempfile.TemporaryFile, read_only, lambda **_: NearlyFull()])
def test_lines_are_the_same_wherever_the_text_waits(text, disk, tmp_path, monkeypatch):
    def lines():
        inventory = Inventory(read_paths([str(tmp_path)], recursive=False), "default")
        assert list(inventory.decisions(Policy(), Cluster())) == []
        return [(finding.name, finding.line) for finding in inventory.findings]

    (tmp_path / "all.yaml").write_text(text, encoding="utf-8")
    in_memory = lines()
    monkeypatch.setattr(shelf, "IN_MEMORY_CHARS", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", disk)
    assert len({line for _, line in in_memory}) == 4
    assert lines() == in_memory
