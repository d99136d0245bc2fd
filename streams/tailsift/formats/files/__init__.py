"""Reads logs from files and pipes, once or as they grow."""
