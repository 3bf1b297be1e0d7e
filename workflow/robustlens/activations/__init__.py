"""Layer outputs: capturing, reducing and storing them. This file does not import torch."""

AUTO = "auto"
POOLS = AUTO, "flatten", "mean", "cls", "unit-tokens"

# These choose layers by their role. No module's name starts with a colon.
LEAVES, BLOCKS, OUTPUT, FEATURES = ":leaves", ":blocks", ":output", ":features"
BLOCKS_IF_LARGE = ":auto"
