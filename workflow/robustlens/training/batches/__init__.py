"""Reads the images of each training step, and augments them."""
