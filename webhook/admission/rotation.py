"""What to do next about the managed certificate. `next_step` is pure, so replicas need no leader.

A CA is staged, then published, and signs only once it has had time to reach the API servers. It stays in the bundle
until it expires, and no certificate outlives its CA. So a replica that lags is trusted while its certificate is valid.
"""

import datetime
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from webhook.service import certs
from webhook.service.certs import KeyPair, validity

CA_LIFETIMES = 3
# The caBundle of every webhook, with None for a configuration that does not exist.
Bundles = Sequence[bytes | None]


class Wanted(NamedTuple):
    hosts: tuple[str, ...]
    lifetime: int

    @property
    def poll_seconds(self) -> float:
        return min(self.lifetime / 20, 5)

    @property
    def settle_seconds(self) -> float:
        """Time for a new bundle to reach every API server, with room for replicas' clocks to differ."""
        return min(self.lifetime / 6, 30)


class Retired(NamedTuple):
    certificate: bytes
    until: float


class State(NamedTuple):
    ca: KeyPair | None = None
    serving: KeyPair | None = None
    next_ca: KeyPair | None = None
    published_at: float | None = None  # since when every bundle has held `next_ca`
    retired: tuple[Retired, ...] = ()

    @property
    def bundle(self) -> bytes:
        return b"".join(ca.certificate for ca in (self.next_ca, self.ca, *self.retired) if ca)


class Step(Enum):
    ISSUE = "issued a certificate"
    STAGE = "made a CA"
    PUBLISH = "published the CA bundle"
    START_WAIT = "waiting for the new CA to reach the API server"
    CANCEL_WAIT = "the new CA has gone from a bundle"
    PROMOTE = "switched to the new CA"
    PRUNE = "dropped an old CA"


def next_step(state: State, bundles: Bundles, wanted: Wanted, now: float) -> Step | None:
    ca = state.ca if state.ca and now < validity(state.ca.certificate).end else None
    # First, since it needs no change to the bundle and so must not wait on one that keeps failing.
    if ca and _needs_certificate(ca, state.serving, wanted, now):
        return Step.ISSUE
    newest = state.next_ca or ca
    if newest is None or _is_due(newest, CA_LIFETIMES * wanted.lifetime, now):
        return Step.STAGE
    if any(old.until < now for old in state.retired):
        return Step.PRUNE
    if any(bundle != state.bundle for bundle in bundles):
        if state.published_at is not None:
            return Step.CANCEL_WAIT
        return Step.PUBLISH if any(bundle not in (None, state.bundle) for bundle in bundles) else None
    if state.next_ca is None:
        return None
    if state.published_at is None:
        return Step.START_WAIT
    # With no earlier CA no review can succeed yet, so a long wait would only delay the install.
    wait = wanted.settle_seconds if ca or state.retired else min(wanted.settle_seconds, 2)
    return Step.PROMOTE if now >= state.published_at + wait else None


def advance(step: Step, state: State, bundles: Bundles, wanted: Wanted, now: float) -> State:
    """The state to store after any step but PUBLISH, which changes the configurations instead."""
    match step:
        case Step.ISSUE if state.ca:
            return state._replace(serving=_issue(state.ca, wanted, now))
        case Step.STAGE:
            ca = certs.make_ca(datetime.timedelta(seconds=CA_LIFETIMES * wanted.lifetime), now)
            if state.ca is None and state.next_ca is None:
                state = State(retired=_inherit(bundles, wanted, now))
            return state._replace(next_ca=ca, published_at=None)
        case Step.START_WAIT:
            return state._replace(published_at=now)
        case Step.CANCEL_WAIT:
            return state._replace(published_at=None)
        case Step.PROMOTE if state.next_ca:
            old = [Retired(state.ca.certificate, validity(state.ca.certificate).end)] if state.ca else []
            return State(state.next_ca, _issue(state.next_ca, wanted, now), retired=(*old, *state.retired))
        case Step.PRUNE:
            return state._replace(retired=tuple(old for old in state.retired if old.until >= now))
    raise ValueError(f"{step.name} does not apply to the stored state")


def is_trusted(certificate: bytes, bundles: Bundles, now: float) -> bool:
    return now < validity(certificate).end and all(certs.trusts(bundle or b"", certificate) for bundle in bundles)


def _needs_certificate(ca: KeyPair, serving: KeyPair | None, wanted: Wanted, now: float) -> bool:
    if serving is None or not set(wanted.hosts) <= certs.dns_names(serving.certificate):
        return True
    gains_nothing = validity(serving.certificate).end == validity(ca.certificate).end <= now + wanted.lifetime
    return _is_due(serving, wanted.lifetime, now) and not gains_nothing


def _is_due(pair: KeyPair, lifetime: int, now: float) -> bool:
    """Half of its own life, not of ours, so that replicas with different settings do not undo each other's work."""
    start, end = validity(pair.certificate)
    return now >= (start + end) / 2 or end - start > lifetime


def _issue(ca: KeyPair, wanted: Wanted, now: float) -> KeyPair:
    seconds = min(wanted.lifetime, validity(ca.certificate).end - int(now))
    return certs.issue(ca, wanted.hosts, datetime.timedelta(seconds=seconds), now)


def _inherit(bundles: Bundles, wanted: Wanted, now: float) -> tuple[Retired, ...]:
    """After a lost Secret or a move from another source, replicas still serve what the published CAs signed."""
    found = dict.fromkeys(ca for bundle in bundles for ca in certs.split(bundle or b""))
    return tuple(Retired(ca, min(validity(ca).end, now + wanted.lifetime)) for ca in found if now < validity(ca).end)
