"""Lines found by indentation, and Lists read item by item, agree with a whole parse."""

import json

import pytest

from webhook.manifests import block_lines, shortcut, stream
from webhook.manifests.reader import Document, read_paths
from webhook.manifests.yaml_text import YamlText


def paths(value, path=()):
    yield from (path, (*path, "absent"), (*path, 99))
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[step], (*path, step))


def disagreements(text):
    fast, whole = YamlText(text, 1), YamlText(text, 1)  # one that was never loaded takes no shortcut
    return [path for path in paths(fast.load()) if fast.line_of(path) != whole.line_of(path)]


@pytest.mark.parametrize(
    "text",
    [
        "# c\na:\n- b: 1\n  c:\n  - x\n\n# d\n  - - z\n    - w\n- b: 2\nd:\n",
        "a: |\n  b: 1\n  - c\nb: [1, {c: 'x]'}]\nc: # note\n    d: e\n      f\n",
        'a: "x\nb: 1"\nc: 2\n',
        "a: {x: 1,\nb: 2}\nc: 2\n",
        'a: 1\n"b": 2\nc : 3\n? d\n: 4\n',
        "a:\n  text\nb:\n-\n  c: 1\n-\n- d\ne:\n  [1]\n",
        "ab: 1\na:b: 2\na: 3\n",
    ],
)
def test_lines_agree(text):
    assert disagreements(text) == []


def test_lines_agree_on_public_manifests(shared_data):
    texts = [text for file in (shared_data / "manifests").rglob("*.yaml") for text in file.read_text().split("\n---")]
    regular = [text + "\n" for text in texts if len(text) < 9000 and block_lines.is_regular(text + "\n")]
    regular = [text for text in regular if shortcut.load(text)]
    assert len(regular) > 500
    assert [text for text in regular if disagreements(text)] == []


POD = "- apiVersion: v1\n  kind: Pod\n  metadata:\n    name: a\n"
ITEM = {"metadata": {"name": "a"}, "items": 1}


@pytest.mark.parametrize(
    "text",
    [
        f"apiVersion: v1\nitems:\n{POD}# c\n{POD}kind: List\n",
        "apiVersion: v1\nkind: PodList\nitems:\n  - metadata: {name: a}\n  - 3\n  - metadata: {name: b}\n",
        f'apiVersion: v1\nkind: List\nitems:\n{POD}{POD}  note: "x\n- y"\n{POD}- a: b\n',
        f"apiVersion: v1\nkind: List\nitems:\n{POD}  spec: &s {{}}\n{POD}  spec: *s\n",
        f"apiVersion: v1\nkind: List\nitems:\n{POD}items: []\n",
        f"apiVersion: v1\nkind: List\nitems:\n{POD}  a: [\n",
        f"apiVersion: v1\nitems:\n{POD}",
        json.dumps({"apiVersion": "v1", "items": [ITEM, ITEM], "kind": "PodList"}, indent=4),
        json.dumps({"apiVersion": "v1", "items": [ITEM, 3], "kind": "PodList"}, indent=4),
        json.dumps({"apiVersion": "v1", "x": {"items": [ITEM]}, "kind": "PodList"}, indent=4),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [ITEM]}) * 2,
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [ITEM]})[:-1],
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [{"é": "😀"}, ITEM]}, indent=1, ensure_ascii=False),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [{"a": "\ud800", "b": 2**64, "c": 1.0}]}),
        '{"apiVersion": "v1", "kind": "PodList", "items": [{"a": 1}], "items": [{"a": 2}]}',
        '{"apiVersion": "v1", "kind": "PodList", "items": [{"a": 1}], "items": []}',
        '{"apiVersion": "v1", "kind": "PodList", "items": [{"a": 1}, {"a": 2}], "items": [{"a": 3}]}',
    ],
)
def test_a_list_reads_the_same_item_by_item(text, tmp_path, monkeypatch):
    def read():
        return [
            (item.body, [item.line_of(path) for path in paths(item.body)]) if isinstance(item, Document) else item
            for item in read_paths([str(tmp_path)], recursive=False)
        ]

    (tmp_path / "list.yaml").write_text(text, encoding="utf-8")
    whole = read()
    monkeypatch.setattr(stream, "LARGE_LIST_CHARS", 0)
    assert read() == whole
