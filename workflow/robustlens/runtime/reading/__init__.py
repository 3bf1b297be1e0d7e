"""Reads any user's model, images and labels into one standard form."""
