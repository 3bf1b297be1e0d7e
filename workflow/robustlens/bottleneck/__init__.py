"""Finds robust and non-robust channels with an information bottleneck (Kim, Lee and Ro 2021)."""

# The defaults of a distillation, which the library, the commands and the pipeline share.
BETA = 0.3  # the weight of the information loss
STEPS = 200
BATCH_SIZE = 256
