"""Robust and non-robust channels by information bottleneck (Kim, Lee and Ro 2021)."""
