"""Tell kustomize's patches, which look like manifests and are only parts of them."""

import os
from typing import Any

from webhook.manifests.stream import Parsed, documents

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Patches:
    """The files that a kustomization in their folder, or in one above it, names as patches."""

    def __init__(self) -> None:
        self._by_folder: dict[str, frozenset[str]] = {}
        self._folder: str | None = None
        self._named: frozenset[str] = frozenset()

    def __contains__(self, file: str) -> bool:
        folder = os.path.dirname(file)
        if folder != self._folder:  # files come folder by folder
            self._folder, self._named = folder, self._named_from(os.path.dirname(os.path.abspath(file)))
        return bool(self._named) and os.path.abspath(file) in self._named

    def _named_from(self, folder: str) -> frozenset[str]:
        if folder not in self._by_folder:
            parent = os.path.dirname(folder)
            above = frozenset() if parent == folder else self._named_from(parent)
            own = [os.path.normpath(os.path.join(folder, path)) for path in _patch_paths(_kustomization(folder))]
            self._by_folder[folder] = above.union(own) if own else above
        return self._by_folder[folder]


def _kustomization(folder: str) -> dict[str, Any]:
    """One that cannot be read names no patches, which are then audited like any manifest."""
    for name in _NAMES:
        if os.path.isfile(path := os.path.join(folder, name)):
            try:
                with open(path, "rb") as stream:
                    first = next(documents(stream), None)
            except OSError:
                break
            if isinstance(first, Parsed) and isinstance(first.value, dict):
                return first.value
    return {}


def _patch_paths(kustomization: dict[str, Any]) -> list[str]:
    entries = [
        entry.get("path") if isinstance(entry, dict) else entry
        for key in ("patches", "patchesStrategicMerge")
        if isinstance(kustomization.get(key), list)
        for entry in kustomization[key]
    ]
    return [entry for entry in entries if isinstance(entry, str)]
