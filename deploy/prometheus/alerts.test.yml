# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]

tests:
  - name: a healthy worker, with a deployment and a short backlog
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_ready', values: 1x10 0 0 1x100}
      - {series: 'process_start_time_seconds{job="tailsift"}', values: 0x10 660x100}
      - {series: 'tailsift_lag_seconds{stage="score"}', values: 0x10 120 90 0x100}
      - {series: 'tailsift_requests_total', values: 0+6000x120}
      - {series: 'tailsift_rejects_total', values: 0+6x120}
      - {series: 'tailsift_lost_records_total{job="tailsift"}', values: 0x120}
      - {series: 'tailsift_checkpoint_age_seconds', values: 300x120}
      - {series: 'tailsift_alerts_total{receiver="webhook",result="failed"}', values: 0x10 1x100}
      - {series: 'tailsift_incidents_total{kind="crowd",state="open"}', values: 0+1x120}
      - {series: 'tailsift_incidents_total{kind="scan",state="open"}', values: 0+1x120}
      - {series: 'tailsift_incidents_total{kind="scan",state="update"}', values: 0+1x120}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift",instance="a"}', values: 0x30}
      - {series: 'up{job="tailsift",instance="b"}', values: 1x9 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="TailsiftDown"}', value: 1}

  - name: a stuck worker
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_ready', values: 0x60}
      - {series: 'tailsift_checkpoint_age_seconds', values: 0+60x60}
      - {series: 'tailsift_requests_total', values: 50x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailsiftNotReady"}', value: 1}
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="TailsiftNotReady"}', value: 1}
          - {labels: '{alertname="TailsiftCheckpointOld"}', value: 1}
          - {labels: '{alertname="TailsiftNoRequests"}', value: 1}

  - name: a crash loop
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'process_start_time_seconds{job="tailsift"}', values: 0+60x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailsiftRestarting"}', value: 1}

  - name: falling behind, until Kafka deletes
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_lag_seconds{stage="merge"}', values: 0+30x60}
      - {series: 'tailsift_lost_records_total', values: 0x20 500x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TailsiftBehind"}', value: 1}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="TailsiftBehind"}', value: 1}
          - {labels: '{alertname="TailsiftLostRecords"}', value: 1}

  - name: a loss found at the start
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'process_start_time_seconds{job="tailsift"}', values: 0x120}
      - {series: 'tailsift_lost_records_total{job="tailsift"}', values: 500x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="TailsiftLostRecords"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: a changed log format
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_requests_total', values: 0+1000x60}
      - {series: 'tailsift_rejects_total', values: 0+50x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TailsiftRejecting"}', value: 1}

  - name: an attack, of which the webhook does not hear
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_incidents_total{kind="attack",state="open"}', values: 0x4 1x60}
      - {series: 'tailsift_alerts_total{receiver="webhook",result="failed"}', values: 0x4 1+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailsiftAttackSeen"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TailsiftAlertsFailing"}', value: 1}

  - name: a scan that becomes an attack, and later ends
    interval: 1m
    input_series:
      - {series: 'up{job="tailsift"}', values: 1x120}
      - {series: 'tailsift_incidents_total{kind="scan",state="open"}', values: 0 1x60}
      - {series: 'tailsift_incidents_total{kind="attack",state="update"}', values: 0x4 1x60}
      - {series: 'tailsift_incidents_total{kind="attack",state="close"}', values: 0x24 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailsiftAttackSeen"}', value: 1}
      - expr: *firing
        eval_time: 27m
        exp_samples: []
