"""The architectures that robustlens can build by name."""
