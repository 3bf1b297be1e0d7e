"""Reads raw datasets and turns them into HDF5 files. Importing this does not import torch."""

from robustlens.datasets.declarations import (
    DATASETS,
    DEFAULT_IMAGES,
    DIGITS,
    OWN_IMAGES,
    PROBE_IMAGES,
    archive_named,
)

__all__ = ["DATASETS", "DEFAULT_IMAGES", "DIGITS", "OWN_IMAGES", "PROBE_IMAGES", "archive_named"]
