# Sends each line of an access log as it is. The records have no key, and the workers merge them.
sources:
  access_log:
    type: file
    # Without the rotated log, lines written just before a rotation are lost if Vector is stopped.
    include: [/var/log/nginx/access.log, /var/log/nginx/access.log.1]
    max_line_bytes: 900000 # by default, lines over 100 KiB are dropped

sinks:
  tailsift:
    type: kafka
    inputs: [access_log]
    bootstrap_servers: kafka:9092
    topic: tailsift.requests
    encoding:
      codec: text
    compression: lz4
    message_timeout_ms: 0 # wait for a broker that is down
    acknowledgements:
      enabled: true
    librdkafka_options:
      enable.idempotence: "true" # a retry then neither repeats nor reorders lines
