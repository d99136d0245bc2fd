"""Operating a running detector: its status, corrections to it, and new settings."""
