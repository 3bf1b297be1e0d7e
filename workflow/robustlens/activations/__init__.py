"""Captures, reduces and stores the outputs of layers. This file does not import torch."""

AUTO = "auto"
POOLS = AUTO, "flatten", "mean", "cls", "unit-tokens"

# These selectors choose layers by their role. The colon sets them apart from the names of modules.
LEAVES, BLOCKS, OUTPUT, FEATURES = ":leaves", ":blocks", ":output", ":features"
BLOCKS_IF_LARGE = ":auto"
