"""The node agent: a pure function to the wanted state, thin drivers, one loop."""
