"""The catalogue: each figure and table as data, one module per section of a paper."""
