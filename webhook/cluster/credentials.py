"""Who podqos is to the API server, kept current."""

from collections.abc import Callable
from pathlib import Path

from kubernetes.client.configuration import Configuration

from webhook.cluster.errors import ClusterError


class Credentials:
    """A token or certificate that never changes. Callers serialise access."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration

    def authorization(self) -> str | None:
        """The Authorization header to send now."""
        return self.configuration.api_key.get("BearerToken")

    def expire(self) -> None:
        """Notes that the server refused the credentials."""


class TokenFile(Credentials):
    def __init__(self, configuration: Configuration, path: Path, token: str = "") -> None:
        super().__init__(configuration)
        self._path = path
        self._token = token

    def authorization(self) -> str:
        # A file that is being rewritten is briefly empty or absent, so the last token stands in.
        try:
            self._token = self._path.read_text(errors="replace").strip() or self._token
        except OSError as error:
            if not self._token:
                raise ClusterError(f"cannot read the token file {self._path}: {error.strerror}") from error
        if not self._token:
            raise ClusterError(f"the token file {self._path} is empty")
        return f"Bearer {self._token}"


class AuthProvider(Credentials):
    """`token` gives the header, and renews it if its time is up."""

    def __init__(self, configuration: Configuration, token: Callable[[], str | None]) -> None:
        super().__init__(configuration)
        self._token = token
        self._header: str | None = None

    def authorization(self) -> str:
        try:
            self._header = self._header or self._token()
        except Exception as error:  # Providers raise their own libraries' errors, which may quote tokens.
            raise ClusterError(f"the kubeconfig's auth-provider failed: {type(error).__name__}") from None
        if not self._header:
            raise ClusterError("the kubeconfig's auth-provider gave no token; only oidc and gcp are supported")
        return self._header

    def expire(self) -> None:
        self._header = None
