"""Draws each kind of plot from tidy data."""
