"""One HTML page, served live as the console or written to a file as the report."""
