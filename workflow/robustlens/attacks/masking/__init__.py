"""Detects gradient masking, and gives an attack a useful gradient despite the masking."""
