"""Decides whether a stored result is current and undamaged."""
