"""Holds the attacks that have no budget, and look for the smallest change that fools a model."""
