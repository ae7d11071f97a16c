"""Seeded pods and LimitRanges that lean on the edges of the API server's rules."""

LADDERS = {
    "cpu": ["0", "1n", "100m", 0.1, ".5", "1", "1000m", 1, "1.", "1500m", "+2", "3", "4e0", "16"],
    "memory": ["0", "100m", "64Mi", "129e6", 268435456, "1Gi", "1024Mi", "1.1Gi", "1181116006400m", "3Gi", "8G", "1Ti"],
    "ephemeral-storage": ["0", "1Gi", "2Gi"],
    "hugepages-2Mi": ["0", "2Mi", "4Mi", "4Mi", "5Mi", "64Mi"],
    "hugepages-1Gi": ["1Gi", "2Gi"],
    "example.com/gpu": ["0", 1, "1000m", "1500m", "2"],
}
ODD_NAMES = [
    *("CPU", "mem", "gpu", "storage", "swap", "pods", "requests.cpu", "limits.memory", "", "/", "a/", "/a", "a/b/c"),
    *("kubernetes.io/x", "a.kubernetes.io/x", "notkubernetes.io/x", "requests.a/b", "Example.com/x", "a/B_c", "a/-b"),
    *("hugepages-", "hugepages-x", "hugepages-0", "hugepages-1", "hugepages-1m", "hugepages-1.5", "hugepages-2Mi/x"),
    *("requests.hugepages-2Mi", "attachable-volumes-x", "hugepages-1e3", "hugepages-+1", "a/" + "b" * 64),
    *("a" * 244 + "/b", "a" * 245 + "/b", "hugepages-a.kubernetes.io/x"),
]
ODD_VALUES = [
    *(None, "", " ", "+", "-", ".", "Ki", "Pi", "Ei", "m", "E", "e3", "1e", "1K", "1ki", "1MB", "1 Gi", "1,5", "0x10"),
    *(" 1", "1 ", "\t1", "1\n", "\u00a01", "1\u3000", "\uff11", "1_000", "1e1.5", "1.2.3", "--1", "null", "1e3Mi"),
    *("-0", "-1", "-1n", "8Ei", "9Ei", "1E", "10E", "1e19", "1e30", "9223372036854775807", "9223372036854775808"),
    *(True, [], {}, 0, -1, 1.5, 1e-7, 1e21, 2**64, 0.0001),
]
SUFFIXES = ["", *"numkMGTPE", *(f"{prefix}i" for prefix in "KMGTPE"), "e0", "E3", "e+2", "e-3", "e-9", "e-12", "e18"]


def odd_quantity(rng):
    if rng.random() < 0.5:
        return rng.choice(ODD_VALUES)
    parts = (
        ["", "", "", "", "+", "-"],
        ["", "0", "00", "1", "007", "12", "999", "123456789012345678901"],
        ["", "", ".", ".0", ".5", ".001", ".0005", ".1234567891"],
        SUFFIXES,
    )
    return "".join(map(rng.choice, parts))


def requirements(rng, *, odd, equal, large=False):
    requests, limits = {}, {}
    for name, ladder in LADDERS.items():
        common = name in ("cpu", "memory")
        if rng.random() > ((0.97 if equal else 0.7) if common else 0.02 if large and "huge" not in name else 0.08):
            continue
        steps = sorted(rng.choices(range(len(ladder) * 2 // 3 if large else 0, len(ladder)), k=2))
        request, limit = (ladder[step] for step in (steps if rng.random() > 0.03 else reversed(steps)))
        if rng.random() < odd:
            request, limit = rng.choice([(odd_quantity(rng), limit), (request, odd_quantity(rng))])
        if rng.random() < odd / 3:
            name = rng.choice(ODD_NAMES)
        same = [(limit, limit), (..., limit)]
        strict = (equal or not common) and rng.random() < 0.93
        pair = rng.choice(same if strict else [*same, (request, limit), (request, limit), (request, ...)])
        for side, value in zip((requests, limits), pair, strict=True):
            if value is not ...:
                side[name] = value
    sides = {"requests": requests, "limits": limits}
    return {side: amounts or rng.choice([None, {}]) for side, amounts in sides.items() if amounts or rng.random() < 0.2}


def pod(rng):
    style = {"odd": rng.choice([0, 0, 0.1, 0.4]), "equal": rng.random() < 0.25}
    bare = rng.choice([0, 0, 0.2, 0.8])

    def container(name, **more):
        resources = {} if rng.random() < bare else {"resources": requirements(rng, **style)}
        return {"name": name, "image": "app", **resources, **more}

    spec = {
        "containers": [container(f"c{index}") for index in range(rng.choice([1, 1, 1, 2, 3]))],
        "initContainers": [
            container(f"i{index}", restartPolicy=rng.choice(["Always", None]))
            for index in range(rng.choice([0, 0, 0, 1, 2, 3]))
        ],
    }
    if rng.random() < 0.4:
        spec["resources"] = requirements(rng, **style, large=rng.random() < 0.8)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "generated"}, "spec": spec}


def limit_range(rng):
    """The API server refuses some of these."""
    items = []
    for kind in rng.choice([["Container"], ["Container"], ["Pod"], ["Container", "Pod"], ["Pod", "Container"]]):
        item = {"type": kind}
        for name in rng.sample(["cpu", "memory"], rng.choice([1, 2])) + rng.choices(list(LADDERS), k=rng.randrange(2)):
            ladder = LADDERS[name]
            steps = sorted([0, *rng.choices(range(len(ladder)), k=3), len(ladder) - 1])
            del steps[rng.choice([0, 2, 4])]
            for key, step in zip(("min", "defaultRequest", "default", "max"), steps, strict=True):
                if rng.random() < 0.4 and (kind == "Container" or "default" not in key):
                    item.setdefault(key, {})[name] = ladder[step]
            if rng.random() < 0.2:
                item.setdefault("maxLimitRequestRatio", {})[name] = rng.choice(["1", "1.1", "1500m", "3", "10", "4096"])
        items.append(item)
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "bounds"}, "spec": {"limits": items}}
