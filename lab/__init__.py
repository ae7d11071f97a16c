"""Real Kubernetes programs for tests and benchmarks. Not part of the distribution."""
