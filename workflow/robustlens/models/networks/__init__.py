"""Defines the architectures that robustlens can build by name."""
