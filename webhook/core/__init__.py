"""The decision: pure functions from a pod, a policy and its nodes to figures."""
