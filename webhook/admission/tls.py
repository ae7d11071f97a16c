"""The serving certificate."""

import datetime
import ssl
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from webhook.service.certs import LOOPBACK, self_made, write


class Certificate(NamedTuple):
    context: ssl.SSLContext
    expiry: datetime.datetime


def load_certificate(certificate: Path, key: Path) -> Certificate:
    """Always into a new context: a failed load breaks the one that it was tried on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pem = certificate.read_bytes()
    key.stat()  # ssl would not say which file is missing
    try:
        context.load_cert_chain(certificate, key, password="")  # never prompt
    except ssl.SSLError as error:
        cause = "the key is not the certificate's" if error.reason == "KEY_VALUES_MISMATCH" else "not unencrypted PEM"
        raise ValueError(f"{certificate} and {key}: {cause}") from error
    return Certificate(context, x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc)


def write_throwaway(folder: Path, host: str) -> tuple[Path, Path]:
    """Writes ca.crt, tls.crt and tls.key into a private folder, and returns the last two."""
    return write(folder, *self_made([*LOOPBACK, host] if host else LOOPBACK))
