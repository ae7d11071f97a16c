"""YAML and JSON mean what they mean to kubectl. Values were recorded with `kubectl label --local -o json`."""

import json

import pytest

from webhook.manifests.reader import ReadError, read_mapping


def body(text):
    return read_mapping(text.encode(), "f.yaml").body


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, True) for text in ["y", "Y", "yes", "On", "TRUE", "!!bool yes"]],
        *[(text, False) for text in ["n", "N", "no", "off", "False"]],
        *[(text, None) for text in ["", "~", "Null", '!!null ""']],
        *[(text, text) for text in ["oN", "1:30", "1:30.5", "2001-01-01", "2001-01-01T10:00:00Z", "=", "<<"]],
        *[(text, text) for text in ["_1", "0x_", "0b2", "._5", "1e999", "1.2.3", "128Mi"]],
        *[("0777", 511), ("0o17", 15), ("08", 8), ("0X1f", 31), ("-0b11", -3), ("1__0", 10), ("+_1", 1)],
        *[("1e3", 1000), ("129e6", 129000000), ("1.0", 1), ("1e-3", 0.001), ("-.5", -0.5), ("0.1", 0.1)],
        *[("9223372036854775807", 2**63 - 1), ("1e21", 1e21), ("123456789012345678.0", 123456789012345680)],
        *[('"yes"', "yes"), ("'1e3'", "1e3"), ("!!str 1", "1"), ('!!int "1"', 1), ("!x 1", "1")],
        ("!!binary aGk=", "hi"),
        (
            "{1: a, on: b, 0777: c, 1e6: d, 3.14159265358979: e}",
            {"1": "a", "true": "b", "511": "c", "1e+06": "d", "3.1415927": "e"},
        ),
        ("{a: 1, a: 2}", {"a": 2}),
        ("[&a {b: 1}, {<<: *a, b: 2}]", [{"b": 1}, {"b": 2}]),
        ("[&a {b: 1}, {b: 2, <<: *a}]", [{"b": 1}, {"b": 1}]),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", {"a": 1, "b": 2}),
        ('{"<<": {a: 1}}', {"<<": {"a": 1}}),
        ("[&a 1, &a 2, *a]", [1, 2, 2]),
        ("[&a [&a 1], *a]", [[1], 1]),
        ("1\t", 1),
        ("|\n  ---\n  x", "---\nx\n"),
    ],
)
def test_values(text, value):
    assert json.dumps(body(f"v: {text}")["v"], sort_keys=True) == json.dumps(value, sort_keys=True)


def test_json_numbers_and_surrogates():
    text = r'{"v": 0, "v": [1.0, 1e3, 0.1, NaN, "\ud800", "\\ud800", "\ud83d\ude00"]}'
    assert repr(body(text)["v"]) == repr([1, 1000, 0.1, "NaN", "\ufffd", "\\ud800", "\U0001f600"])


@pytest.mark.parametrize(
    "text", ["{a: 1}", '{"a": 1,}', '# note\n{"a": 1}', '{"a": 1} # note', "---\na: 1\n...\n---\n"]
)
def test_what_is_nearly_json_is_yaml(text):
    assert body(text) == {"a": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ["---\na: |\n  é\nb: 1\n", '{\n"a":\n"é\\n",\n"b": 1}'])
def test_encodings_and_line_ends(encoding, line_end, text):
    mark = "\ufeff" if "16" in encoding else ""
    document = read_mapping((mark + text.replace("\n", line_end)).encode(encoding), "f")
    assert document.body == {"a": "é\n", "b": 1}
    assert (document.line, document.line_of(["b"])) == (2, 4)


def test_bytes_that_are_not_utf8_are_replaced():
    assert read_mapping(b"a: \xe9x", "f").body == {"a": "\ufffdx"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 90}*a{n}{']' * 90}\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("# nothing\n", 1, "found none"),
        ("a: 1\n---\nb: 2\n", 3, "found a second"),
        ("\n- a\n", 2, "expected a mapping"),
        ("a: 1\nb: c: d\n", 2, "mapping values are not allowed"),
        ("a: 1\nb\n\nc: 1\n", 2, "could not find expected ':'"),
        ("a:\n\tb: 1\n", 2, "not tabs"),
        ("a: 'x\n\nb: 1\n", 3, "from line 1"),
        ("é: 1\nb: \x1b\n", 2, "U+001B"),
        ("a: 1\n--- \x1bx\nb: 1\n", 2, r"only a comment may follow '---', not '\x1bx'"),
        ("a: 1\n...\nb: 2\n", 3, "document start"),
        ("a: .inf", 1, "infinite"),
        ('{"a": 1e999}', 1, "infinite"),
        ("~: 1", 1, "empty or null"),
        ("? [a]\n: 1", 1, "mapping or a list"),
        ("a: !!int x", 1, "not a valid !!int"),
        ("a: 1\nb: !%c0%80 x", 2, "escapes in a tag are not UTF-8"),
        ("a: !!binary '?'", 1, "not a valid !!binary"),
        ("```yaml\na: 1\n", 1, "cannot start any token: '`'"),
        ("a:\xa01\nb: 2\n", 2, "line 1 has a no-break space"),
        ("a: *b", 1, "no anchor 'b'"),
        ("a: &a [*a]", 1, "contains itself"),
        ("a: &a [{b: 1}]\nc: {<<: *a}", 2, "'<<' takes a mapping"),
        ('{\n"a": 1\n"b": 2}', 3, "invalid JSON: Expecting ','"),
        pytest.param(BOMB, 7, "aliases expand to more than 8 MiB", id="alias bomb"),
        pytest.param(TOWER, 4, "200 levels", id="depth through aliases"),
        pytest.param("a: " + "[" * 10**6, 1, "nest", id="deep flow"),
        pytest.param("a:\n" + "- " * 10**6, 2, "200 levels", id="deep block"),
        pytest.param('{"a":' * 10**6, 1, "200 levels", id="deep JSON"),
        pytest.param('{"a":' * 201 + "1" + "}" * 201, 1, "200 levels", id="JSON one too deep"),
    ],
)
def test_refusals_name_the_line_and_the_cause(text, line, message):
    with pytest.raises(ReadError) as caught:
        body(text)
    assert str(caught.value).startswith(f"f.yaml:{line}: ")
    assert message in caught.value.message


@pytest.mark.parametrize("prefix", ["", "# YAML\n"])
def test_the_deepest_nesting_allowed(prefix):
    text = '{"a":' * 200 + "1" + "}" * 200
    assert body(prefix + text) == json.loads(text)
