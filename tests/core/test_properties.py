import math
from contextlib import suppress
from fractions import Fraction

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.core.builders import GI, MI, container, decided
from webhook.core.cpuset import format_cpus, parse_cpus
from webhook.core.nodes import NodeIndex, NodeInfo, Shape, Taint
from webhook.core.objects import PodSpec
from webhook.core.quantity import QuantityError, format_bytes, parse_bytes, parse_milli
from webhook.core.record import read_record

UNITS = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": 1, "e-4": Fraction(1, 10**4)}
UNITS |= {"k": 10**3, "G": 10**9, "E": 10**18, "E3": 1000, "Ki": 2**10, "Gi": 2**30, "Ei": 2**60}


@given(st.sampled_from(["", "+", "-"]), st.integers(0, 10**22), st.text("0123456789"), st.sampled_from(list(UNITS)))
def test_quantities_are_exact_and_round_away_from_zero(sign, whole, fraction, suffix):
    number = f"{whole}.{fraction[:30]}"
    value = Fraction(number) * UNITS[suffix]
    milli = math.ceil(1000 * (min(value, 2**63 - 1) if suffix.endswith("i") else value))
    assert parse_milli(sign + number + suffix) == (-milli if sign == "-" else milli)


@given(st.text("0123456789", min_size=1, max_size=12), st.text("mMGKik", max_size=3))
@example("8589934592", "Gi")
def test_whole_quantities_are_read_as_signed_ones_are(digits, suffix):
    def outcome(text):
        with suppress(QuantityError):
            return parse_milli(text)

    assert outcome(digits + suffix) == outcome(f"+{digits}{suffix}")


@pytest.mark.parametrize(
    ("raw", "size"),
    [("129e6", 129000000), ("1.1Gi", 1181116007), ("1181116006400m", 1181116007), (" 1Ki\xa0", 1024), (1e3, 1000)],
)
def test_sizes(raw, size):
    assert parse_bytes(raw) == size


@pytest.mark.parametrize(
    "text", ["", "1K", "1ki", "1MB", "1 Gi", "1\n", "\t1", "\u0661Mi", "²", "1_0", "1e999999999", "9" * 5000]
)
def test_what_is_no_quantity(text):
    with pytest.raises(QuantityError):
        parse_milli(text)


@given(st.integers(0, 2**40), st.sampled_from([1, 1000, MI]))
def test_sizes_round_trip(count, unit):
    assert parse_bytes(format_bytes(count * unit)) == count * unit


@given(st.frozensets(st.integers(0, 20) | st.integers(0, 8191)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus


@pytest.mark.parametrize("text", ["3-1", "1,", "-1", "a", "0-8192"])
def test_what_is_no_cpu_list(text):
    with pytest.raises(ValueError, match="not a CPU list"):
        parse_cpus(text)


KEYS = st.builds(
    str.format,
    st.sampled_from(["podqos.io/{}", "{}.podqos.io/app", "{}.podqos.io/cache", "{}.podqos.io/gone"]),
    st.sampled_from(["swap", "swap", "memory-limit", "memory-reservation", "exclusive-cpus", "decision"]),
)
VALUES = st.sampled_from(["none", "unlimited", "soft", "dedicated", "1Mi", "1Gi", "8Ei", "1e999", "300%"]) | st.text()


@given(st.dictionaries(KEYS, VALUES | st.none(), min_size=2), st.sampled_from([0, MI, GI, 3 * GI]))
def test_no_annotations_get_more_than_the_default_or_the_grant(asks, grant):
    pod = container(cpu="/2", memory="1Gi/2Gi"), container("cache", memory="512Mi/1Gi")
    rules = {"swap": {"max": grant}, "memory": {"maxLimit": grant, "reservation": "50%"}, "cpu": {"pin": "none"}}
    decision = decided(*pod, asks=asks, rules=rules)
    pairs = list(zip(decision.containers, decided(*pod, rules=rules).containers, strict=True))
    assert sum(got.swap.most for got, default in pairs if got.swap.most > default.swap.most) <= grant
    for got, default in pairs:
        assert 0 <= got.reservation.size <= default.reservation.size
        assert default.limit.size <= got.limit.size <= max(default.limit.size, grant)
        assert not got.cpus.count
    assert read_record(decision.annotation()).containers == [each.record() for each in decision.containers]


@given(
    st.lists(st.builds(Shape, st.integers(1, 64).map(GI.__mul__), st.integers(0, 64).map(GI.__mul__)), min_size=1),
    st.integers(1, 1024),
    st.sampled_from(["pod-share", "kubelet"]),
    st.sampled_from(["auto", "100Mi", "2Gi"]),
)
def test_a_range_holds_the_figure_of_every_shape(shapes, request, formula, ask):
    def swap_on(nodes):
        rules = {"swap": {"formula": formula, "max": "50Mi"}}
        return (
            decided(container(memory=f"{request}Mi"), asks={"swap": ask}, rules=rules, nodes=nodes).containers[0].swap
        )

    nodes = [NodeInfo(str(index), shape) for index, shape in enumerate(shapes)]
    figures, whole = [swap_on([node]).most for node in nodes], swap_on(nodes)
    assert (whole.least, whole.most) == (min(figures), max(figures))


KEY, VALUE = st.sampled_from("ab"), st.sampled_from("123")
LABELS = st.dictionaries(KEY, VALUE)
OPERATORS = {
    "In": lambda have, value: have == value,
    "NotIn": lambda have, value: have != value,
    "Exists": lambda have, _: have is not None,
    "DoesNotExist": lambda have, _: have is None,
    "Gt": lambda have, value: have is not None and have > value,
    "Lt": lambda have, value: have is not None and have < value,
}
TERMS = st.lists(st.lists(st.tuples(KEY, st.sampled_from(list(OPERATORS)), VALUE), max_size=2), max_size=2)
CHANGES = st.lists(st.tuples(st.integers(1, 6), st.none() | st.tuples(LABELS, st.sets(KEY, max_size=1))), min_size=4)


@given(CHANGES, st.dictionaries(KEY, VALUE, max_size=1), st.none() | TERMS, st.sets(KEY))
def test_the_index_matches_as_a_plain_loop_does(changes, selector, terms, tolerated):
    index = NodeIndex()
    for number, node in changes:
        if node is None:
            index.remove(str(number))
        else:
            taints = frozenset(Taint(key, "", "NoSchedule") for key in node[1])
            index.put(NodeInfo(str(number), Shape(number, 0), node[0], taints))

    def fits(labels, taints):
        met = (term and all(OPERATORS[op](labels.get(key), value) for key, op, value in term) for term in terms or ())
        return selector.items() <= labels.items() and taints <= tolerated and (terms is None or any(met))

    spec = {"nodeSelector": selector, "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated]}
    if terms is not None:
        written = [{"matchExpressions": [{"key": k, "operator": op, "values": [v]} for k, op, v in t]} for t in terms]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": written}}
        spec["affinity"] = {"nodeAffinity": required}
    expected = {number for number, node in dict(changes).items() if node and fits(*node)}
    assert {shape.memory for shape in index.shapes(msgspec.convert(spec, PodSpec))} == expected
