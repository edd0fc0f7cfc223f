# Scrape each cluster's nodes as one job whose name starts with leil-uraft.
groups:
  - name: leil-uraft
    rules:
      - alert: UraftNoMaster
        expr: max by (job) (leil_uraft_has_master) == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "There is no master. 'leil-uraftctl status' says why."}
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
      - alert: UraftFlapping
        expr: increase(leil_uraft_leader_changes_total[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: The leader keeps changing.}
      - alert: UraftChangesLost
        expr: >-
          leil_uraft_last_failover_lost_changes > 0 and leil_uraft_leader == 1
          and time() - leil_uraft_last_failover_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations: {summary: The last failover lost changes.}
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
