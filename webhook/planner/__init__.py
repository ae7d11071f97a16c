"""The cheapest nodes that hold a set of workloads, and the nodes that can go."""
