"""The inline check: a web server asks about a request before it serves it.

Whatever goes wrong, or takes too long, the answer is to serve the request.
"""
