"""Finds the files of the public datasets, and reads them."""
