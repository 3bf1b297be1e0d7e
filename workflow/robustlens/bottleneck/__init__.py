"""Robust and non-robust channels by information bottleneck (Kim, Lee and Ro 2021)."""

# The defaults of a distillation, wherever it is asked for.
BETA = 0.3  # the weight of the information loss
STEPS = 200
BATCH_SIZE = 256
