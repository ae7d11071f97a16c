"""The one exception that this package raises."""

import msgspec

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class ClusterError(Exception):
    """The cluster could not be used. The message is one line and holds no credentials."""

    def __init__(self, message: str, status: int | None = None, *, retry_after: float | None = None) -> None:
        super().__init__(" ".join(message.split()))
        self.status = status
        self.retry_after = retry_after


class Status(msgspec.Struct):
    """How the API server describes a failure, in a response or in a watch event."""

    code: int | None = None
    message: str = ""
