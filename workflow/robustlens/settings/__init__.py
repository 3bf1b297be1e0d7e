"""The typed configuration. Every default lives in config/scales, where each key is explained."""

from robustlens.settings.config import Scale, Settings
from robustlens.settings.threats import Threat

__all__ = ["Scale", "Settings", "Threat"]
