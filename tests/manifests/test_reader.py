"""Every object in the input is yielded once with its lines, and whatever is not read is reported."""

import io
import json
import os
from pathlib import Path

import pytest

from webhook.manifests import stream
from webhook.manifests.files import expand
from webhook.manifests.reader import Document, NotChecked, Unreadable, read_mapping, read_paths


def pod(name):
    return f"apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\n"


def json_pod(name):
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text):
    Path("f.yaml").write_text(text)
    return list(read_paths(["f.yaml"], recursive=False))


def summary(results):
    return [(r.body["metadata"]["name"] if isinstance(r, Document) else type(r), r.line) for r in results]


def files(*paths, recursive=True, exclude=()):
    return [result.file for result in read_paths(paths, recursive=recursive, exclude=exclude)]


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(pod("a"))


@pytest.mark.parametrize("block", [4, 5, 7, 1 << 16])
def test_a_stream_with_a_list_an_empty_document_dashes_and_an_equals_sign(block, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK", block)
    text = f"""--- # first
{pod("a")}cert: |
  -----BEGIN CERTIFICATE-----
  ---
enum:
- =
---
---
apiVersion: v1
kind: PodList
items:
- metadata: {{name: b}}
-
  metadata: {{name: c}}
---
# only a comment
---"""
    results = read(text)
    assert summary(results) == [("a", 2), ("b", 15), ("c", 17)]
    assert {(result.body["apiVersion"], result.body["kind"]) for result in results} == {("v1", "Pod")}


def test_concatenated_json_and_nested_lists():
    inner = f'{{"apiVersion": "v1", "kind": "List", "items": [\n{json_pod("c")},\n3, {{}}]}}'
    text = f'{json_pod("a")}{json_pod("b")}\n{{"apiVersion": "v1", "kind": "List", "items": [\n{inner}]}}\n{{"a'
    assert summary(read(text)) == [("a", 1), ("b", 1), ("c", 4), (Unreadable, 5), (Unreadable, 5), (Unreadable, 6)]


def test_json_between_dashes():
    assert summary(read(f"{json_pod('a')}\n---\n{json_pod('b')}")) == [("a", 1), ("b", 3)]


def test_reading_goes_on_after_a_broken_document():
    assert summary(read(f"{pod('a')}---\na: b: c\n---\n{pod('b')}")) == [("a", 1), (Unreadable, 5), ("b", 7)]


@pytest.mark.parametrize(
    "text",
    [
        "replicaCount: 1\n",
        "apiVersion: v2\nname: chart\n",
        "- op: add\n",
        '{"title": "dashboard"}',
        pod("a") + "spec: {{ .Values.spec }}\n",
        pod("a") + 'image: "{{ .Values.image | default "x" }}"\n',
        "{{- if .Values.on }}\n" + pod("a") + "{{- end }}\n",
        pod("a") + "labels:\n  a: b\n  {{- include 'x' . }}\n  c: d\n",
        "{{/*\nA note.\n*/}}\n" + pod("a"),
    ],
)
def test_other_files_and_templates_are_not_checked(text):
    assert [type(result) for result in read(text)] == [NotChecked]


@pytest.mark.parametrize(
    "text",
    [
        pod("a") + "rule: |\n  {{ $value }}\nspec:\n  a: b: c\n",
        "apiversion: v1\nkind: Pod\nmetadata: {name: a}\n",
        "apiVersion: v1\nkind: [Pod]\nmetadata: {name: a}\n",
        "apiVersion: v1\nkind: List\nitems: {a: 1}\n",
    ],
)
def test_a_manifest_with_a_slip_never_passes(text):
    assert [type(result) for result in read(text)] == [Unreadable]


@pytest.mark.parametrize("start", ["a: ", '{"a": "'])
def test_a_document_past_the_size_limit(start, monkeypatch):
    monkeypatch.setattr(stream, "MAX_DOCUMENT_CHARS", 1 << 20)
    assert read(start + "x" * (2 << 20)) == [Unreadable("f.yaml", 1, "a document is larger than 1 MiB; split it")]


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ([], 2),
        (["absent"], 2),
        (["base"], 2),
        (["list", 0, "cpu"], 3),
        (["list", 1], 7),
        (["list", 1, "cpu"], 3),
        (["list", 1, "memory"], 8),
        (["list", 1, "memory", "deeper"], 8),
        (["list", 9], 5),
        (["twice"], 12),
    ],
)
def test_lines_through_aliases_and_merges(path, line):
    text = """# note
base: &base
  cpu: 1
  memory: "x\u2028y"
list:
- *base
- <<: *base
  memory: 2

twice: 1
twice:
  2
"""
    assert read_mapping(text.encode(), "f").line_of(path) == line


def test_folders_are_read_in_order_and_files_once():
    make("d/b.yml", "d/a.yaml", "d/c.json", "d/notes.txt", "d/b/z.yaml")
    assert files("d", recursive=False) == ["d/a.yaml", "d/b.yml", "d/c.json"]
    assert files("d/notes.txt", "./d/c.json", "d", "d") == [
        "d/notes.txt",
        "./d/c.json",
        "d/a.yaml",
        "d/b/z.yaml",
        "d/b.yml",
    ]


@pytest.mark.parametrize("pattern", ["charts", "charts/", "./x/charts", "**/charts/**", "values*.yaml", "x/*/*.yaml"])
def test_exclude(pattern):
    make("a.yaml", "mycharts/b.yaml", "x/charts/values-dev.yaml")
    assert files(".", exclude=[pattern]) == ["a.yaml", "mycharts/b.yaml"]
    assert files("x/charts/values-dev.yaml", exclude=[pattern]) == []


def test_loops_pipes_and_missing_paths():
    make("d/a.yaml")
    os.symlink("..", "d/up")
    os.symlink("self.yaml", "d/self.yaml")
    os.mkfifo("d/pipe.yaml")
    results = read_paths(["gone", "d"], recursive=True)
    assert [(type(r), r.file) for r in results] == [
        (Unreadable, "gone"),
        (Document, "d/a.yaml"),
        (Unreadable, "d/self.yaml"),
    ]


def test_stdin_is_read_lazily(monkeypatch):
    data = io.BytesIO(f"{pod('a')}---\n".encode() * 50_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(data))
    assert next(read_paths(["-"], recursive=False)).file == "<stdin>"
    assert data.tell() < len(data.getvalue()) / 10


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("a.yaml,-,absent", ["a.yaml", "-", "absent"]),
        ("?.yaml", ["a.yaml", "b.yaml"]),
        ("z*", ["z*"]),
        ("[a],b.yaml", ["[a],b.yaml"]),
    ],
)
def test_commas_and_globs_name_several_paths_unless_a_file_has_that_name(name, paths):
    for file in ("b.yaml", "a.yaml", "[a],b.yaml"):
        Path(file).touch()
    assert expand([name]) == paths
