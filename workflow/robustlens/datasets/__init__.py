"""Raw datasets, and the uint8 HDF5 files that they become. Nothing here imports torch."""
