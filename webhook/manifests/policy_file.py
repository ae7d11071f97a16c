"""A policy from its file, with a line for each fault."""

from pathlib import Path

from webhook.core.policy import Policy
from webhook.core.text import printable
from webhook.manifests.reader import ReadError, read_mapping

MAX_POLICY_BYTES = 1 << 20  # what a ConfigMap holds
_MOST_PROBLEMS = 20


def load_policy(path: Path | None) -> Policy:
    """The built-in policy where there is no path."""
    if path is None:
        return Policy()
    with path.open("rb") as file:
        return parse_policy(file.read(MAX_POLICY_BYTES + 1), str(path))


def parse_policy(data: bytes, file: str) -> Policy:
    from webhook.core.policy_schema import PolicyError, build_policy

    if len(data) > MAX_POLICY_BYTES:
        raise ReadError(file, 1, "a policy may be 1 MiB at most")
    document = read_mapping(data, file)
    try:
        return build_policy(document.body)
    except PolicyError as error:
        problems = error.problems[:_MOST_PROBLEMS]
        lines = (str(ReadError(file, document.line_of(path), printable(message))) for path, message in problems)
        raise ValueError("\n".join(lines)) from error
