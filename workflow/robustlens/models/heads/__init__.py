"""Gives a network another last layer: a probe, a zero-shot head, or a subset of its logits."""
