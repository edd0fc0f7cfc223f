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
      - {series: 'leil_uraft_last_loss_timestamp_seconds{job="leil-uraft"}', values: _x11 660x90}
      - {series: 'leil_uraft_node_degraded{job="leil-uraft",node="ash",check="disk"}', values: 0x10 1x80}
      - {series: 'leil_uraft_node_lag_seconds{job="leil-uraft",node="ash"}', values: 1x10 60x80}
      - {series: 'leil_uraft_node_disk{job="leil-uraft",node="ash",state="ok"}', values: 1x10 stale}
      - {series: 'leil_uraft_node_disk{job="leil-uraft",node="ash",state="low"}', values: _x11 1x80}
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
          - {labels: '{alertname="UraftNodeDegraded"}', value: 1}
          - {labels: '{alertname="UraftShadowLags"}', value: 1}
          - {labels: '{alertname="UraftDiskLow"}', value: 1}
          - {labels: '{alertname="UraftFlapping"}', value: 1}
          - {labels: '{alertname="UraftChangesLost"}', value: 1}
          - {labels: '{alertname="UraftMisconfigured"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname=~".*(Paused|Lost|Flapping|CannotLead)"})
        eval_time: 95m
        exp_samples:
          - {labels: '{alertname="UraftLeftPaused"}', value: 1}
  - interval: 1m
    input_series:
      # No shadow is ready: for 3 minutes after a switchover, then for good, and at last in a pause.
      - {series: 'leil_uraft_has_master{job="leil-uraft"}', values: 1x40}
      - {series: 'leil_uraft_ready_nodes{job="leil-uraft"}', values: 1x4 0x2 1x4 0x30}
      - {series: 'leil_uraft_paused{job="leil-uraft"}', values: 0x29 1x10}
    alert_rule_test:
      - {alertname: UraftCannotFailOver, eval_time: 7m}
      - alertname: UraftCannotFailOver
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: leil-uraft, severity: critical}
            exp_annotations: {summary: "No node could take over from the master. 'leil-uraftctl check' says why."}
      - {alertname: UraftCannotFailOver, eval_time: 35m}
  - interval: 1m
    input_series:
      # A node that is rebuilt fetches an old loss. Later the old master returns, and counts more.
      - {series: 'leil_uraft_history_lost_changes{job="leil-uraft",instance="a"}', values: 5x99 9x99}
      - {series: 'leil_uraft_history_lost_changes{job="leil-uraft",instance="b"}', values: 0x69 5x29 9x99}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 80m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="UraftChangesLost"})', eval_time: 110m, exp_samples: [{value: 1}]}
      - {expr: count(ALERTS), eval_time: 170m, exp_samples: []}
