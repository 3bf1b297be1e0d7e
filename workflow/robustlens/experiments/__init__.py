"""Describes each figure, table and claim as data, with a folder for each study."""
