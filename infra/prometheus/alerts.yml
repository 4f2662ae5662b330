# Each alert has an entry in docs/reference/alerts.md. The thresholds are starting points.
# The scrape jobs' names begin with "tierlog". With several clusters, give targets a `cluster` label.
groups:
  - name: tierlog
    rules:
      - alert: TierlogServerDown
        expr: up{job=~"tierlog.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook: docs/reference/alerts.md#tierlogserverdown

      - alert: TierlogServerNotReady
        expr: tierlog_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.instance }} is not ready."
          runbook: docs/reference/alerts.md#tierlogservernotready

      - alert: TierlogNoBroker
        expr: >-
          max by (cluster) (tierlog_ready{role="broker"}) == 0
          or max by (cluster) (up{job="tierlog-brokers"}) == 0
          or absent(tierlog_ready{role="broker"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No broker is ready."
          runbook: docs/reference/alerts.md#tierlognobroker

      - alert: TierlogMetadataDown
        expr: max by (cluster) (tierlog_metadata_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server can reach etcd."
          runbook: docs/reference/alerts.md#tierlogmetadatadown

      - alert: TierlogPartitionsFailing
        expr: tierlog_failing_partitions > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions on {{ $labels.instance }} take no writes, or cannot roll."
          runbook: docs/reference/alerts.md#tierlogpartitionsfailing

      - alert: TierlogBookieDown
        expr: max by (cluster) (tierlog_nodes{role="bookie", state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A bookie is down."
          runbook: docs/reference/alerts.md#tierlogbookiedown

      - alert: TierlogTooFewBookies
        expr: >-
          max by (cluster) (tierlog_nodes{role="bookie", state="up"}) < max by (cluster)
          (tierlog_ack_quorum)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Too few bookies take writes for the ack quorum."
          runbook: docs/reference/alerts.md#tierlogtoofewbookies

      - alert: TierlogUnderReplicated
        expr: sum by (cluster) (tierlog_under_replicated_segments) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hot segments have too few copies."
          runbook: docs/reference/alerts.md#tierlogunderreplicated

      - alert: TierlogDiskFilling
        expr: >-
          tierlog_bookie_used_bytes / (tierlog_bookie_used_bytes + tierlog_bookie_free_bytes) > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is over three quarters full."
          runbook: docs/reference/alerts.md#tierlogdiskfilling

      - alert: TierlogDiskFaults
        expr: increase(tierlog_bookie_disk_faults_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has failed, or holds damage."
          runbook: docs/reference/alerts.md#tierlogdiskfaults

      - alert: TierlogDiskSlow
        expr: histogram_quantile(0.99, rate(tierlog_bookie_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} syncs slowly."
          runbook: docs/reference/alerts.md#tierlogdiskslow

      - alert: TierlogNoOffloader
        expr: max by (cluster) (tierlog_nodes{role="offloader", state="up"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No offloader is alive."
          runbook: docs/reference/alerts.md#tierlognooffloader

      - alert: TierlogBucketDown
        expr: max by (cluster) (tierlog_bucket_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No offloader can use the bucket."
          runbook: docs/reference/alerts.md#tierlogbucketdown

      - alert: TierlogOffloadBehind
        expr: max by (cluster) (tierlog_offload_backlog_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A sealed segment has waited over 15 minutes for its offload."
          runbook: docs/reference/alerts.md#tierlogoffloadbehind

      - alert: TierlogSegmentsPilingUp
        expr: max by (cluster) (tierlog_hot_segments_max) > 200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A partition is near its limit of hot segments."
          runbook: docs/reference/alerts.md#tierlogsegmentspilingup

      - alert: TierlogOffloaderFailing
        expr: tierlog_offloader_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Work on {{ $labels.instance }} keeps failing."
          runbook: docs/reference/alerts.md#tierlogoffloaderfailing

      - alert: TierlogRequestsFailing
        expr: >-
          sum by (cluster, instance)
          (rate(tierlog_request_errors_total{code=~"unavailable|outcome_unknown|not_enough_bookies|corrupt|needs_operator|newer_format|internal"}[5m]))
          > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails requests through no fault of its clients."
          runbook: docs/reference/alerts.md#tierlogrequestsfailing

      - alert: TierlogProduceSlow
        expr: >-
          histogram_quantile(0.99, rate(tierlog_request_seconds_bucket{api=~"Produce|POST
          .*/records"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes through {{ $labels.instance }} are slow."
          runbook: docs/reference/alerts.md#tierlogproduceslow

      - alert: TierlogBrokerBusy
        expr: >-
          rate(process_cpu_seconds_total[5m]) > 0.9 and on (instance) tierlog_ready{role="broker"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses a whole core."
          runbook: docs/reference/alerts.md#tierlogbrokerbusy

      - alert: TierlogMemoryBudgetSpent
        expr: >-
          avg_over_time(tierlog_memory_budget_used_bytes[5m]) / tierlog_memory_budget_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its memory budget."
          runbook: docs/reference/alerts.md#tierlogmemorybudgetspent

      - alert: TierlogMirrorBehind
        expr: min by (cluster, mirror) (tierlog_mirror_behind_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} is over five minutes behind its source."
          runbook: docs/reference/alerts.md#tierlogmirrorbehind

      - alert: TierlogMirrorFailing
        expr: max by (cluster, mirror) (tierlog_mirror_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} has stopped a partition, or cannot copy something."
          runbook: docs/reference/alerts.md#tierlogmirrorfailing

      - alert: TierlogGroupLagging
        expr: sum by (cluster, namespace, group, topic) (tierlog_group_lag_records) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is behind on {{ $labels.namespace }}/{{ $labels.topic }}."
          runbook: docs/reference/alerts.md#tierloggrouplagging

      - alert: TierlogSubscriptionLagging
        # A partition's share is missing for a moment while it changes its broker.
        expr: >-
          max_over_time(
          sum by (cluster, namespace, subscription, topic) (tierlog_subscription_lag_records)[3m:1m]
          ) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Subscription {{ $labels.subscription }} is behind on {{ $labels.namespace }}/{{ $labels.topic }}."
          runbook: docs/reference/alerts.md#tierlogsubscriptionlagging

      - alert: TierlogStorageQuotaNear
        expr: max by (cluster, scope) (tierlog_storage_quota_ratio) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }} has used nine tenths of its storage quota."
          runbook: docs/reference/alerts.md#tierlogstoragequotanear

      - alert: TierlogThrottled
        expr: sum by (cluster, scope, direction) (rate(tierlog_throttled_seconds_total[5m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }} is held back by its {{ $labels.direction }} quota."
          runbook: docs/reference/alerts.md#tierlogthrottled

      - alert: TierlogSignInsRefused
        expr: sum by (cluster) (rate(tierlog_sign_ins_refused_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Many sign-ins are refused."
          runbook: docs/reference/alerts.md#tierlogsigninsrefused

      - alert: TierlogConnectionsRefused
        expr: increase(tierlog_connections_refused_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at its limit of connections."
          runbook: docs/reference/alerts.md#tierlogconnectionsrefused

      - alert: TierlogAuditEntriesLost
        expr: increase(tierlog_audit_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write audit entries."
          runbook: docs/reference/alerts.md#tierlogauditentrieslost

      - alert: TierlogCertificateExpiring
        expr: tierlog_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} ends within 14 days."
          runbook: docs/reference/alerts.md#tierlogcertificateexpiring
