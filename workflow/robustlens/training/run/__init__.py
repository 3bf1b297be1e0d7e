"""Runs a whole training: its epochs, its validation, and its saving and resuming."""
