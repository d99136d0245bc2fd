# docs/runbook.md has a section for each. Test with: promtool test rules alerts.test.yml
groups:
  - name: tailsift
    rules:
      - alert: TailsiftDown
        expr: absent(up{job="tailsift"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so nothing is being scored.

      - alert: TailsiftNotReady
        expr: tailsift_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker is stuck, cannot reach Kafka, or cannot get its partitions.

      - alert: TailsiftRestarting
        expr: changes(process_start_time_seconds{job="tailsift"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: A worker keeps restarting. The last line of its log says why.

      - alert: TailsiftBehind
        expr: max by (stage) (tailsift_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Verdicts are over a minute late.

      - alert: TailsiftNoRequests
        expr: sum(increase(tailsift_requests_total[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No request has been scored for half an hour.

      - alert: TailsiftRejecting
        expr: sum(rate(tailsift_rejects_total[5m])) > 0.01 * sum(rate(tailsift_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the records cannot be read. The rejects topic says why.

      # The second half catches a loss that a worker finds before it is first scraped.
      - alert: TailsiftLostRecords
        expr: >
          sum(increase(tailsift_lost_records_total[1h])) > 0
          or sum(tailsift_lost_records_total and time() - process_start_time_seconds < 3600) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted requests before they were scored.

      - alert: TailsiftCheckpointOld
        expr: max(tailsift_checkpoint_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: State has not been saved for 15 minutes, so a restart will be slow.

      - alert: TailsiftAlertsFailing
        expr: sum by (receiver) (increase(tailsift_alerts_total{result!="sent"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Alerts about attacks are not being delivered.

      # A scan becomes an attack in an update, so updates count too. Scans themselves raise nothing.
      - alert: TailsiftAttackSeen
        expr: sum(increase(tailsift_incidents_total{kind="attack",state=~"open|update"}[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: An attack was found, has resumed or has grown. The incidents topic has its evidence.
