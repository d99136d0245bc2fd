# Dynamic configuration. Give the middleware `tailsift` to each router that is to ask the inline check.
#
# forwardAuth refuses a request when its server is down, so it asks through Traefik itself, which turns any
# failure into a pass. That needs this in the static configuration:
#
#   ping: {manualRouting: true}
#   entryPoints:
#     tailsift:
#       address: 127.0.0.1:9466
#       forwardedHeaders: {trustedIPs: [127.0.0.1/32], notAppendXForwardedFor: true}
#
# Behind a CDN, list its networks in forwardedHeaders.trustedIPs of your own entry points, and in tailsift's
# proxies.trusted. If you set proxies.header, add that header to authRequestHeaders.

http:
  middlewares:
    tailsift:
      chain:
        middlewares: [tailsift-unforge, tailsift-ask]
    # A CDN passes on what a client writes in these headers. Without them, the check is told the request itself.
    tailsift-unforge:
      headers:
        customRequestHeaders: {X-Forwarded-Host: "", X-Forwarded-Method: "", X-Forwarded-Uri: ""}
    tailsift-ask:
      forwardAuth:
        address: http://127.0.0.1:9466/forward-auth
        trustForwardHeader: true
        authRequestHeaders: [Accept, Cookie, Referer, Sec-Fetch-Mode, User-Agent, X-Requested-With]
    tailsift-or-pass:
      errors:
        status: ["404", "500-599"]
        statusRewrites: {"404": 200, "500-599": 200}
        service: ping@internal
  routers:
    tailsift:
      entryPoints: [tailsift]
      rule: Path(`/forward-auth`)
      middlewares: [tailsift-or-pass]
      service: tailsift
      observability: {accessLogs: false, metrics: false, tracing: false}
    # A browser trades its proof for a pass here. Keep these requests in the log: the engine learns from them.
    tailsift-pass: &pass
      rule: Path(`/.tailsift/pass`)
      priority: 1000000
      middlewares: [tailsift-unforge]
      service: tailsift
    tailsift-pass-tls:
      <<: *pass
      tls: {}
  services:
    tailsift:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9465"}]
        serversTransport: tailsift
  serversTransports:
    tailsift:
      forwardingTimeouts: {dialTimeout: 100ms, responseHeaderTimeout: 100ms}
