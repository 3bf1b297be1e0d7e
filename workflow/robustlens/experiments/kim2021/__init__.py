"""Reproduces Kim, Lee and Ro 2021: robust and non-robust channels by information bottleneck."""
