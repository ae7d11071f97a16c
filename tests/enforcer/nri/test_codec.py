import struct
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from webhook.enforcer.nri.protobuf import Malformed, Message, encode
from webhook.enforcer.nri.wire import MAX_BODY, Decoder, Frame

FIELDS = st.integers(1, 2**29 - 1)
FRAMES = st.builds(Frame, st.integers(1, 2), st.integers(0, 2**32 - 1), st.integers(0, 255), st.binary(max_size=40))
CUTS = st.lists(st.integers(0, 300), max_size=12)


def chunks(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


def mux(connection, data):
    return struct.pack(">II", connection, len(data)) + data


def decode(parts):
    decoder, found = Decoder(), []
    try:
        for part in parts:
            for frame in decoder.feed(part):
                found += [frame]
    except Malformed:
        found.append("malformed")
    return found


def test_the_bytes_are_protobufs():
    assert encode(1, 150) + encode(2, "testing") + encode(3, encode(1, 150)) == bytes.fromhex(
        "089601 120774657374696e67 1a03089601"
    )


def test_header_and_body_go_in_separate_mux_frames():
    assert Frame(1, 3, 2, b"ab").encode() == bytes.fromhex("00000001 0000000a 00000002 00000003 0200") + mux(1, b"ab")


def test_fixed_width_fields_are_skipped():
    assert Message(b"\x09" + b"\xff" * 8 + b"\x15" + b"\xff" * 4 + encode(3, 7)).number(3) == 7


@pytest.mark.parametrize("data", ["08", "0880", "08" + "ff" * 10 + "01", "0a0561", "0900", "0d00", "0b", "0f"])
def test_a_malformed_message_is_refused(data):
    with pytest.raises(Malformed):
        Message(bytes.fromhex(data))


@seed(1)
@given(st.dictionaries(FIELDS, st.integers(0, 2**64 - 1) | st.text() | st.binary(max_size=200), max_size=6))
def test_fields_round_trip(fields):
    message = Message(encode(1, b"".join(encode(*each) for each in fields.items()))).child(1)
    readers = {int: message.number, str: message.text, bytes: message.blob}
    assert {field: readers[type(value)](field) for field, value in fields.items()} == fields


@seed(1)
@given(st.binary(max_size=40), st.integers(1, 15))
def test_any_bytes_parse_or_are_malformed(data, field):
    with suppress(Malformed):
        message = Message(data)
        assert message.blob(field) in data and message.number(field) >= 0 and len(message.text(field)) <= len(data)
        assert len(list(message.children(field))) <= len(data) // 2


@seed(1)
@given(st.lists(FRAMES, max_size=5), CUTS)
def test_frames_round_trip_under_any_chunking(frames, cuts):
    assert decode(chunks(b"".join(frame.encode() for frame in frames), cuts)) == frames


@seed(1)
@given(st.lists(st.binary(max_size=40), max_size=5), CUTS, CUTS)
def test_a_message_may_span_mux_frames_between_the_other_connections(bodies, inner, outer):
    stream = b"".join(struct.pack(">IIBB", len(body), 1, 1, 0) + body for body in bodies)
    data = b"".join(mux(1, part) + Frame(2, 1, 2, b"x").encode() for part in chunks(stream, inner))
    found = decode(chunks(data, outer))
    assert [frame.body for frame in found if frame.connection == 1] == bodies
    assert [frame.body for frame in found if frame.connection == 2] == [b"x"] * (len(inner) + 1)


@seed(1)
@given(st.lists(FRAMES, min_size=1, max_size=4), st.dictionaries(st.integers(0, 300), st.integers(0, 255)), CUTS)
def test_damage_has_the_same_outcome_under_any_chunking(frames, damage, cuts):
    data = bytearray(b"".join(frame.encode() for frame in frames))
    for at, byte in damage.items():
        data[at % len(data)] = byte
    assert decode(chunks(bytes(data), cuts)) == decode([bytes(data)])


def test_the_largest_body_passes_and_one_byte_more_is_refused_from_its_header():
    frame = Frame(1, 1, 1, bytes(MAX_BODY))
    assert decode([frame.encode()]) == [frame]
    assert decode([mux(1, struct.pack(">IIBB", MAX_BODY + 1, 1, 1, 0))]) == ["malformed"]
