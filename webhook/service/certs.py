"""A small certificate authority."""

import datetime
import ipaddress
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

LOOPBACK = ("localhost", "127.0.0.1", "::1")
FILES = ("ca.crt", "tls.crt", "tls.key")
_CLOCK_SKEW = datetime.timedelta(minutes=5)
_DNS_NAME = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_UNUSABLE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound, x509.InvalidVersion)


class KeyPair(NamedTuple):
    """Both in PEM."""

    certificate: bytes
    key: bytes


class Validity(NamedTuple):
    """In seconds since the epoch. `start` is when we made it, not the backdated time that it states."""

    start: float
    end: float


def service_hosts(service: str, namespace: str) -> tuple[str, ...]:
    """The API server asks for the first."""
    return f"{service}.{namespace}.svc", f"{service}.{namespace}", service


def self_made(hosts: Sequence[str], days: int = 30) -> tuple[bytes, KeyPair]:
    """A CA's certificate, and the only pair that it will ever sign."""
    lifetime, now = datetime.timedelta(days=days), time.time()
    ca = make_ca(lifetime, now)
    return ca.certificate, issue(ca, list(dict.fromkeys(hosts)), lifetime, now)


def write(folder: Path, ca: bytes, pair: KeyPair) -> tuple[Path, Path]:
    """Creates FILES for the owner alone, never over a file that exists. Returns the certificate's and the key's."""
    for name, data in zip(FILES, (ca, *pair), strict=True):
        with open(folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
    return folder / FILES[1], folder / FILES[2]


def validity(certificate: bytes) -> Validity:
    parsed = x509.load_pem_x509_certificate(certificate)
    return Validity((parsed.not_valid_before_utc + _CLOCK_SKEW).timestamp(), parsed.not_valid_after_utc.timestamp())


def dns_names(certificate: bytes) -> set[str]:
    with suppress(*_UNUSABLE):
        extensions = x509.load_pem_x509_certificate(certificate).extensions
        return set(
            extensions.get_extension_for_class(x509.SubjectAlternativeName).value.get_values_for_type(x509.DNSName)
        )
    return set()


def split(bundle: bytes) -> list[bytes]:
    """A bundle's certificates; none if it cannot be read."""
    with suppress(*_UNUSABLE):
        return [each.public_bytes(serialization.Encoding.PEM) for each in x509.load_pem_x509_certificates(bundle)]
    return []


def trusts(bundle: bytes, certificate: bytes) -> bool:
    """Whether a CA in the bundle signed it. Times are not checked."""
    for ca in split(bundle):
        with suppress(*_UNUSABLE):
            x509.load_pem_x509_certificate(certificate).verify_directly_issued_by(x509.load_pem_x509_certificate(ca))
            return True
    return False


def is_pair(pair: KeyPair) -> bool:
    """Whether the key is the certificate's, and of the kind that we make."""
    with suppress(*_UNUSABLE):
        key = serialization.load_pem_private_key(pair.key, None)
        public = x509.load_pem_x509_certificate(pair.certificate).public_key()
        return isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == public
    return False


def can_sign(pair: KeyPair) -> bool:
    with suppress(*_UNUSABLE):
        extensions = x509.load_pem_x509_certificate(pair.certificate).extensions
        return extensions.get_extension_for_class(x509.BasicConstraints).value.ca and is_pair(pair)
    return False


def make_ca(lifetime: datetime.timedelta, now: float | None = None) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Each CA has its own name, so that a bundle of the old and the new is never ambiguous.
    name = x509.Name.from_rfc4514_string(f"CN=podqos-ca-{x509.random_serial_number() % 2**32:08x}")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and CRLs
    builder = (
        _builder(name, name, key, lifetime, now)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _pair(builder, key, key)


def issue(ca: KeyPair, hosts: Sequence[str], lifetime: datetime.timedelta, now: float | None = None) -> KeyPair:
    signer = serialization.load_pem_private_key(ca.key, None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the CA's key is not an elliptic-curve key")
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(ca.certificate).subject
    builder = (
        _builder(x509.Name.from_rfc4514_string("CN=podqos"), issuer, key, lifetime, now)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _pair(builder, key, signer)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    lifetime: datetime.timedelta,
    now: float | None,
) -> x509.CertificateBuilder:
    start = datetime.datetime.fromtimestamp(time.time() if now is None else now, datetime.UTC)
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), start - _CLOCK_SKEW, start + lifetime
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not _DNS_NAME.fullmatch(host):
            raise ValueError(f"{host!r} is neither a DNS name nor an IP address") from None
        return x509.DNSName(host)


def _pair(
    builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> KeyPair:
    pem = serialization.Encoding.PEM
    return KeyPair(
        builder.sign(signer, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
