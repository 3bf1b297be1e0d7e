"""Audits a model, which means finding each image's worst case over many attacks."""
