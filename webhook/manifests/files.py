"""Turn the paths that a user names into the files to read."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

STDIN = "-"
_SUFFIXES = (".json", ".yaml", ".yml")


def expand(paths: Sequence[str]) -> list[str]:
    """As in kubectl, a name may be several with commas between, or a glob. One that exists is taken as it is."""
    parts = [part for path in paths for part in ([path] if os.path.lexists(path) else path.split(","))]
    return [match for part in parts for match in _matches(part) or [part]]


def _matches(path: str) -> list[str]:
    return [] if os.path.lexists(path) else sorted(glob.glob(path, include_hidden=True))


def find_files(
    paths: Sequence[str], *, recursive: bool, exclude: Sequence[str]
) -> Iterator[tuple[str, OSError | None]]:
    """Yield each file once, in the order named and each folder by name, with the error if it is out of reach."""
    patterns = [os.path.normpath(pattern) for pattern in exclude]
    seen: set[tuple[int, int] | str] = set()
    stack = [(path, True) for path in reversed(paths)]
    while stack:
        path, named = stack.pop()
        if path in seen or _excluded(path, patterns):
            continue
        seen.add(path)
        if path == STDIN:
            yield path, None
            continue
        try:
            status = os.stat(path)
            if status.st_ino and (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if stat.S_ISDIR(status.st_mode):
                stack.extend((entry, False) for entry in sorted(_entries(path, recursive), reverse=True))
            # A pipe that is named is wanted, as in `-f <(helm template .)`. One met in a folder would hang.
            elif named or stat.S_ISREG(status.st_mode):
                yield path, None
        except OSError as error:
            yield path, error


def _entries(folder: str, recursive: bool) -> list[str]:
    """Like kubectl, follow links to files but not to folders."""
    with os.scandir(folder) as entries:
        return [
            entry.name if folder == "." else entry.path
            for entry in entries
            if (
                recursive
                if entry.is_dir(follow_symlinks=False)
                else entry.name.endswith(_SUFFIXES) and not (entry.is_symlink() and os.path.isdir(entry.path))
            )
        ]


def _excluded(path: str, patterns: Sequence[str]) -> bool:
    """A pattern matches any run of a path's components, so `charts` and `charts/*.yaml` work at any depth."""
    if not patterns:
        return False
    padded = f"/{os.path.normpath(path).replace(os.sep, '/')}/"
    return any(fnmatchcase(padded, f"*/{pattern.replace(os.sep, '/').removeprefix('**/')}/*") for pattern in patterns)
