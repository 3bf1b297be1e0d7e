"""Reproduces Cianfarani et al. 2022: how alike the layers of standard and robust networks are."""
