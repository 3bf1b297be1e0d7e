"""Standard and robust training."""
