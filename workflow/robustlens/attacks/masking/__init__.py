"""Gradient masking: how it is detected, and how an attack gets a useful gradient despite it."""
