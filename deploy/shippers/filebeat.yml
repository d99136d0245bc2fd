# Sends each line of an access log as it is. The records have no key, and the workers merge them.
filebeat.inputs:
  - type: filestream
    id: access-log
    # Without the rotated log, lines written just before a rotation are lost if Filebeat is stopped or behind.
    paths: [/var/log/nginx/access.log, /var/log/nginx/access.log.1]
    # By default Filebeat waits 2 to 10 s at the end of the log, and looks for a new log every 10 s.
    backoff.init: 0.1s
    backoff.max: 0.25s
    prospector.scanner.check_interval: 1s

# The default of ten seconds would be added to the time that it takes to stop a scraper.
queue.mem.flush.timeout: 0.2s

output.kafka:
  hosts: ["kafka:9092"]
  version: 2.1.0 # the oldest protocol that Kafka 4 speaks
  topic: tailsift.requests
  codec.format:
    string: "%{[message]}"
  compression: lz4
  required_acks: -1
