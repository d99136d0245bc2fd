"""One settings model, filled from a TOML file, the environment and flags."""

from tailsift.settings.loading import Settings, load_settings

__all__ = ["Settings", "load_settings"]
