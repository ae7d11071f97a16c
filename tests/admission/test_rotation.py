"""The certificate's state machine, on a simulated clock."""

import random

import pytest

from webhook.admission.rotation import State, Step, Wanted, advance, is_trusted, next_step
from webhook.admission.tls_store import decode, encode
from webhook.service import certs

WANTED = Wanted(certs.service_hosts("webhook", "podqos"), 60)


class World:
    """A Secret and two bundles, with their history. Writes fail as the API server's do, on a changed object."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.data = {}
        self.history = [[(0, b"")], [(0, b"")]]
        self.serving = {}
        self.steps = []

    def bundles(self, ago=0):
        return [next(bundle for at, bundle in reversed(each) if at <= self.now - ago) for each in self.history]

    def replica(self, name, wanted=WANTED, skew=0):
        """Yields between API calls, where a real one may stall. Yields True when it has nothing to do."""
        while True:
            bundles, versions = self.bundles(), [len(each) for each in self.history]
            yield False
            data = self.data
            state, now = decode(data), self.now + skew
            if state.serving and is_trusted(state.serving.certificate, bundles, now):
                self.serving[name] = state.serving.certificate
            step = next_step(state, bundles, wanted, now)
            yield step is None
            if step is Step.PUBLISH:
                for each, version, bundle in zip(self.history, versions, bundles, strict=True):
                    if len(each) == version and bundle != state.bundle:
                        each.append((self.now, state.bundle))
                    yield False
            elif step and self.data is data:
                self.data = encode(advance(step, state, bundles, wanted, now))
                self.steps.append(step)

    def run(self, seconds, wanted=WANTED):
        for _ in range(seconds):
            self.now += 1
            assert any(idle for idle, _ in zip(self.replica("only", wanted), range(50), strict=False))
        return decode(self.data)


@pytest.mark.parametrize("seed", range(8))
def test_what_is_served_is_always_trusted_though_replicas_and_api_servers_lag(seed):
    rng, world = random.Random(seed), World()
    world.run(4)
    world.serving.clear()
    replicas = {name: world.replica(name, skew=rng.uniform(-1, 1)) for name in ("steady", "slow", "slower")}
    asleep = dict.fromkeys(replicas, 0)
    served = set()
    for tick in range(300):
        world.now += 1
        if tick == 200 and seed % 2:
            world.data = {}
        for name in rng.choices(list(replicas), k=12):
            if world.now >= asleep[name]:
                next(replicas[name])
                if name != "steady" and rng.random() < 0.1:
                    asleep[name] = world.now + rng.uniform(0, 70)
        # An API server may act on any bundle of the last few seconds.
        views = {bundle for ago in range(min(tick, 8) + 1) for bundle in world.bundles(ago)}
        for name, certificate in world.serving.items():
            if name == "steady" or world.now + 2 < certs.validity(certificate).end:
                assert is_trusted(certificate, list(views), world.now), (tick, name)
                served.add(certificate)
    assert len(served) >= 9
    assert world.steps.count(Step.PROMOTE) >= 3
    assert len(certs.split(world.bundles()[0])) <= 4


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key", "rotation.json"])
def test_a_damaged_secret_is_mended_and_the_served_certificate_stays_trusted(key):
    world = World()
    old = world.run(4).serving
    world.data = world.data | {key: b"\xffjunk"}
    for _ in range(12):
        state = world.run(1)
        assert is_trusted(old.certificate, world.bundles(), world.now)
    assert certs.is_pair(state.serving) and world.serving["only"] == state.serving.certificate


def test_a_bundle_wiped_during_a_rotation_starts_the_wait_again():
    world = World()
    first = world.run(96)
    assert first.next_ca and first.published_at
    world.history[1].append((world.now, b""))
    assert world.run(10).ca == first.ca
    assert world.run(1).ca == first.next_ca


def test_it_recovers_after_everything_has_expired():
    world = World()
    world.run(96)
    world.now += 1000
    state = world.run(4)
    assert is_trusted(state.serving.certificate, world.bundles(), world.now)
    assert world.bundles() == [state.ca.certificate] * 2


def test_replicas_with_different_lifetimes_settle_on_the_shorter():
    world, longer = World(), WANTED._replace(lifetime=86400)
    world.run(4, longer)
    for _ in range(8):
        world.run(1)
        state = world.run(1, longer)
    assert certs.validity(state.ca.certificate).end <= world.now + 180
    assert [next_step(state, world.bundles(), each, world.now) for each in (WANTED, longer)] == [None, None]


def test_a_renamed_service_gets_a_new_certificate():
    world = World()
    world.run(4)
    state = world.run(1, WANTED._replace(hosts=("other.podqos.svc",)))
    assert certs.dns_names(state.serving.certificate) == {"other.podqos.svc"}


def test_no_ca_signs_while_a_configuration_is_missing():
    state = advance(Step.STAGE, State(), [None, None], WANTED, 1e9)
    assert next_step(state, [b"", None], WANTED, 1e9) is Step.PUBLISH
    assert next_step(state, [state.bundle, None], WANTED, 1e9 + 60) is None
