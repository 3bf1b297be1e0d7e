"""Runs a network on the CPU or a GPU, within the memory that the device has."""
