"""Reads a user's own images, from class folders or from an .npz file."""
