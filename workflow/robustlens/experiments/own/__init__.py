"""Builds the study that a user describes under `own` in the config."""
