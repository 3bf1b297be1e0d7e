"""Writes each result to disk whole or not at all, stamped with its spec and its provenance."""

from robustlens.storage.arrays import (
    create_hdf5,
    open_hdf5,
    open_tensors,
    read_array,
    read_metadata,
)
from robustlens.storage.model_folder import (
    LOSS_STATE,
    METRICS_TABLE,
    RECEIPT,
    RESUME_STATE,
    WEIGHTS,
    branch_path,
    snapshot_group,
    snapshot_path,
)
from robustlens.storage.records import FORMAT_VERSION, read_record, stamp, write_receipt
from robustlens.storage.writing import atomic, reporting_a_full_disk, write_text

__all__ = [
    "FORMAT_VERSION",
    "LOSS_STATE",
    "METRICS_TABLE",
    "RECEIPT",
    "RESUME_STATE",
    "WEIGHTS",
    "atomic",
    "branch_path",
    "create_hdf5",
    "open_hdf5",
    "open_tensors",
    "read_array",
    "read_metadata",
    "read_record",
    "reporting_a_full_disk",
    "snapshot_group",
    "snapshot_path",
    "stamp",
    "write_receipt",
    "write_text",
]
