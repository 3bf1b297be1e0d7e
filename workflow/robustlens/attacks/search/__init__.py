"""Holds the parts that attacks share: the attacked model, losses, random draws and restarts."""
