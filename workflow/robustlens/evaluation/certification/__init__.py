"""Certifies robustness by randomised smoothing (Cohen et al. 2019)."""
