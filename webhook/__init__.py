"""Bounded swap, soft memory and exclusive CPUs for Kubernetes pods."""

__version__ = "0.2.0"
