"""The inline check: a web server asks about a request before it serves it.

Whatever goes wrong, or takes too long, the answer is to serve the request.

endpoints       the routes that nginx, Caddy, Traefik and the middleware call
protocol        the HTTP server protocol that serves those routes
checker         finds a request's site, and passes the check to the process that has that site's state
local_checker   judges by the state in this process
peers           forwards a check to another worker
batches         gathers waiting checks, since a call to the engine costs the same for one as for fifty
messages        a check's request and answer
"""
