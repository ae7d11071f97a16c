"""The one exception that this package raises."""

import msgspec

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class ClusterError(Exception):
    """The cluster could not be used. The message is one line and holds no credentials."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        retry_after: float | None = None,
        continue_token: str | None = None,
    ) -> None:
        super().__init__(" ".join(message.split()))
        self.status = status
        self.retry_after = retry_after
        self.continue_token = continue_token  # for the rest of a list that has expired

    @property
    def expired(self) -> bool:
        """Whether the resource version is of no more use. It is too large after etcd is restored from a backup."""
        return self.status == 410 or "too large resource version" in str(self).lower()


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str | None = msgspec.field(default=None, name="continue")


class Status(msgspec.Struct):
    """How the API server describes a failure, in a response or in a watch event."""

    code: int | None = None
    message: str = ""
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)
