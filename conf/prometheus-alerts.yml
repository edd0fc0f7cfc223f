# Scrape each cluster's nodes as one job whose name starts with leil-uraft.
groups:
  - name: leil-uraft
    rules:
      - alert: UraftNoMaster
        expr: max by (job) (leil_uraft_has_master) == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "There is no master. 'leil-uraftctl status' says why."}
      # Raise "for" if your only shadow takes longer than that to load after a switchover.
      - alert: UraftCannotFailOver
        expr: >-
          max by (job) (leil_uraft_ready_nodes) == 0
          and max by (job) (leil_uraft_has_master) == 1 and max by (job) (leil_uraft_paused) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No node could take over from the master. 'leil-uraftctl check' says why."}
      - alert: UraftClientsRefused
        expr: leil_uraft_admits_clients == 0 and leil_uraft_leader == 1
        for: 30s
        labels: {severity: critical}
        annotations: {summary: The master refuses clients until more chunkservers connect.}
      - alert: UraftNodeDown
        expr: up{job=~"leil-uraft.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: The daemon does not answer.}
      - alert: UraftNoRedundancy
        expr: leil_uraft_failures_survivable == 0 and leil_uraft_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: One more failure would leave no master.}
      - alert: UraftNodeCannotLead
        expr: leil_uraft_can_lead == 0 and leil_uraft_elector == 0 and leil_uraft_paused == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: This node could not take over.}
      - alert: UraftNodeDegraded
        expr: max by (job, node, check) (leil_uraft_node_degraded) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} is degraded: {{ $labels.check }}. 'leil-uraftctl status' says why."}
      - alert: UraftShadowLags
        expr: max by (job, node) (leil_uraft_node_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The shadow on {{ $labels.node }} is {{ $value }} s behind the master."}
      - alert: UraftDiskLow
        expr: max by (job, node) (leil_uraft_node_disk{state="low"})
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The data disk of {{ $labels.node }} is running out of room for the metadata dumps."}
      - alert: UraftFlapping
        expr: increase(leil_uraft_leader_changes_total[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: The master keeps changing.}
      - alert: UraftChangesLost
        # The second half is for a loss that comes to light only when the old master returns.
        expr: >-
          time() - max by (job) (leil_uraft_last_loss_timestamp_seconds) < 3600
          or max by (job) (leil_uraft_history_lost_changes) > max by (job) (leil_uraft_history_lost_changes offset 1h)
        labels: {severity: warning}
        annotations: {summary: "A failover lost changes. 'leil-uraftctl history' says where they were saved."}
      - alert: UraftLeftPaused
        expr: max by (job) (leil_uraft_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Automatic failover is still paused.}
      - alert: UraftMisconfigured
        expr: leil_uraft_warnings > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "'leil-uraftctl doctor' has findings."}
