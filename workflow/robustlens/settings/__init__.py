"""Defines the typed configuration. config/scales holds every default, and explains each key."""

from robustlens.settings.config import Scale, Settings
from robustlens.settings.threats import Threat

__all__ = ["Scale", "Settings", "Threat"]
