"""Loads a network from a checkpoint, a factory, a model hub or RobustBench."""
