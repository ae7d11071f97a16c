"""Bounded swap, soft memory and exclusive CPUs for Kubernetes pods."""

__version__ = "0.3.0"
