"""Devices, precision, checks of a model, sampling and progress."""
