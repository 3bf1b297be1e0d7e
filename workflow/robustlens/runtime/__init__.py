"""Handles devices, precision, checks of a model, sampling of images, and progress reports."""
