"""The shortcut never changes a result, lines are right, and no input raises."""

import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from webhook.manifests import shortcut, yaml_events
from webhook.manifests.reader import Document, ReadError, read_mapping, read_paths

PIECES = [
    *"\n\n \t:-?,[]{}#|>'\"\\.=~%1ay\x85\ufeff",
    ": ",
    "- ",
    "\n  ",
    "\nb: ",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!= ",
    "\n---\n",
]
soup = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
numberish = st.text("0123456789_.+-:eExXoOb", min_size=1, max_size=6)
trees = st.recursive(
    st.just(None),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc:, ", min_size=1), inner, max_size=3),
)


def assert_shortcut_agrees(text):
    if (quick := shortcut.load(text)) is not None:
        assert repr(quick) == repr(yaml_events.load(text, 1)[0])
    return quick is not None


@settings(max_examples=600)
@given(soup | numberish, st.sampled_from(["a: {}\n", "a: [{}]\n", "{}: a\n"]))
def test_the_shortcut_agrees_or_declines(text, frame):
    assert_shortcut_agrees(frame.format(text))


@settings(max_examples=300)
@given(
    st.binary(max_size=30) | st.tuples(st.sampled_from(["", "a: ", '{"a":']), soup).map(lambda p: "".join(p).encode())
)
def test_any_input_is_read_or_refused_in_printable_words(data):
    try:
        document = read_mapping(data, "f")
    except ReadError as error:
        assert error.line >= 1
        assert error.message.isprintable()
    else:
        assert json.loads(json.dumps(document.body, allow_nan=False)) == document.body


@given(trees, st.sampled_from([yaml.safe_dump, lambda value: json.dumps(value, indent="\t")]))
def test_every_value_is_found_on_its_line(tree, dump):
    paths = {}

    def label(value, path):
        if isinstance(value, dict):
            return {key: label(child, [*path, key]) for key, child in value.items()}
        if isinstance(value, list):
            return [label(child, [*path, index]) for index, child in enumerate(value)]
        paths[name := f"leaf{len(paths)}x"] = path
        return name

    body = label({"root": tree}, [])
    text = dump(body)
    document = read_mapping(text.encode(), "f")
    assert document.body == body
    for name, path in paths.items():
        assert name in text.split("\n")[document.line_of(path) - 1]


def test_real_manifests(shared_data):
    documents = list(read_paths([str(shared_data / "manifests")], recursive=True))
    assert [type(document) for document in documents] == [Document] * 1280
    texts = {getattr(document._source, "text", "") for document in documents}
    assert sum(map(assert_shortcut_agrees, texts)) > 0.8 * len(texts)
    for document in documents:
        assert document.line <= document.line_of(["kind"])
