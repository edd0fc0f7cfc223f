rule_files: [../../conf/prometheus-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # Healthy for 10 minutes, and then everything is wrong at once.
      - {series: 'up{job="leil-uraft"}', values: 1x10 0x80}
      - {series: 'leil_uraft_has_master{job="leil-uraft"}', values: 1x10 0x80}
      - {series: 'leil_uraft_admits_clients{job="leil-uraft"}', values: 1x10 0x80}
      - {series: 'leil_uraft_leader{job="leil-uraft"}', values: 1x90}
      - {series: 'leil_uraft_elector{job="leil-uraft"}', values: 0x90}
      - {series: 'leil_uraft_failures_survivable{job="leil-uraft"}', values: 1x10 0x80}
      - {series: 'leil_uraft_can_lead{job="leil-uraft"}', values: 1x10 0x80}
      - {series: 'leil_uraft_paused{job="leil-uraft"}', values: 0x30 1x70}
      - {series: 'leil_uraft_warnings{job="leil-uraft"}', values: 0x10 1x80}
      - {series: 'leil_uraft_leader_changes_total{job="leil-uraft"}', values: 1x10 1+1x20}
      - {series: 'leil_uraft_last_failover_lost_changes{job="leil-uraft"}', values: 0x10 5x90}
      - {series: 'leil_uraft_last_failover_timestamp_seconds{job="leil-uraft"}', values: 0x10 660x90}
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="UraftNoMaster"}', value: 1}
          - {labels: '{alertname="UraftClientsRefused"}', value: 1}
          - {labels: '{alertname="UraftNodeDown"}', value: 1}
          - {labels: '{alertname="UraftNoRedundancy"}', value: 1}
          - {labels: '{alertname="UraftNodeCannotLead"}', value: 1}
          - {labels: '{alertname="UraftFlapping"}', value: 1}
          - {labels: '{alertname="UraftChangesLost"}', value: 1}
          - {labels: '{alertname="UraftMisconfigured"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname=~".*(Paused|Lost|Flapping|CannotLead)"})
        eval_time: 95m
        exp_samples:
          - {labels: '{alertname="UraftLeftPaused"}', value: 1}
