import json

import pytest

from tests.audit.command import BROKEN, audit, pod

# As release 0.1.0 writes it. Never edit it: every later release must open it.
VERSION_1 = """\
{
  "version": 1,
  "findings": [
    {"rule": "likely-typo", "kind": "Pod", "namespace": "default", "name": "api", "container": "app"},
    {"rule": "likely-typo", "kind": "Pod", "namespace": "default", "name": "web", "container": "app"}
  ]
}
"""


def check(folder, text, baseline=VERSION_1, encoding="utf-8"):
    (folder / "baseline.json").write_text(baseline, encoding)
    return audit(folder, "-", "--baseline=baseline.json", "-ojson", input=text)


@pytest.mark.parametrize("names", [("web", "api"), ("api", "web", "web")])
def test_the_same_findings_give_the_same_bytes(tmp_path, names):
    result = audit(tmp_path, "-", "--write-baseline=out", input="---\n".join(map(pod, names)))
    assert (result.returncode, (tmp_path / "out").read_text()) == (0, VERSION_1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_survives_new_lines_and_messages_and_names_what_is_stale(tmp_path, encoding):
    result = check(tmp_path, "# moved\n\n" + pod(memory="256m"), encoding=encoding)
    data = json.loads(result.stdout)
    assert (result.returncode, data["findings"]) == (0, [])
    assert [[each["name"] for each in data[key]] for key in ("baselined", "staleBaseline")] == [["web"], ["api"]]
    assert "stale baseline entry: likely-typo, Pod default/api, app" in result.stderr


@pytest.mark.parametrize("text", [pod("other"), pod(container="proxy"), pod(memory="1GB")])
def test_another_object_container_or_rule_is_new(tmp_path, text):
    assert check(tmp_path, text).returncode == 1


def test_it_never_hides_unreadable_input(tmp_path):
    text = f"{pod()}---\n{BROKEN}"
    assert audit(tmp_path, "-", "--write-baseline=out", input=text).returncode == 1
    assert "unreadable" not in (tmp_path / "out").read_text()
    result = check(tmp_path, text, VERSION_1.replace("[", '[{"rule": "unreadable", "file": "<stdin>"},'))
    assert (result.returncode, [each["rule"] for each in json.loads(result.stdout)["findings"]]) == (1, ["unreadable"])


def test_reading_nothing_leaves_the_baseline_alone(tmp_path):
    (tmp_path / "out").write_text(VERSION_1)
    assert audit(tmp_path, "-", "--write-baseline=out").returncode == 2
    assert (tmp_path / "out").read_text() == VERSION_1


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("", "is not a baseline"),
        ("[]", "is not a baseline"),
        (VERSION_1.replace("container", "contianer"), "unknown field `contianer`"),
        ('{"version": 2, "other": 1}', "version 2; this podqos reads version 1"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, baseline, message):
    result = check(tmp_path, pod(), baseline)
    assert result.returncode == 2
    assert message in result.stderr
