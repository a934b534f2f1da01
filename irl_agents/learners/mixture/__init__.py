"""Mixtures of rewards: a search over partitions of the demonstrators, then expectation maximization."""
