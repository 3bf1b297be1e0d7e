"""Identifies code by hashes of its source, of the values that it holds, and of what it reads."""
