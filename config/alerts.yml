# Prometheus alert rules for weir. docs/operations.md describes the metrics, and what to do.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      - alert: WeirPartitionOutOfService
        expr: weir_partition_offline == 1 or weir_partition_stopped == 1
        labels: { severity: page }
        annotations: { summary: "{{ $labels.topic }}-{{ $labels.partition }} takes no writes; the broker's log says why" }

      - alert: WeirPartitionDamaged
        expr: weir_partition_damaged == 1
        for: 10m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.topic }}-{{ $labels.partition }} is damaged and has not been mended; the broker's log says why" }

      - alert: WeirFolderOffline
        expr: weir_log_dir_offline == 1
        labels: { severity: page }
        annotations: { summary: "{{ $labels.dir }} cannot be used" }

      - alert: WeirDiskFilling
        expr: predict_linear(weir_disk_free_bytes[1h], 6 * 3600) < weir_disk_reserve_bytes
        for: 10m
        labels: { severity: page }
        annotations: { summary: "writes to {{ $labels.dir }} will be refused within six hours" }

      - alert: WeirClockInDoubt
        expr: abs(weir_clock_doubt_seconds) > 60
        labels: { severity: ticket }
        annotations: { summary: "the clock of {{ $labels.instance }} has leapt, or other brokers dispute it" }

      - alert: WeirCleanerBlocked
        expr: weir_partition_blocked == 1
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.topic }} is not being cleaned; see weir topic describe" }

      - alert: WeirPolicyWaiting
        expr: weir_partition_waiting == 1
        for: 1h
        labels: { severity: ticket }
        annotations: { summary: "the policy of {{ $labels.topic }} waits for weir clean" }

      - alert: WeirCleaningOverdue
        expr: weir_partition_overdue == 1
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.topic }} may have dead records past max.compaction.lag.ms" }

      - alert: WeirErasurePending
        expr: weir_pending_erasures > 0
        for: 1h
        labels: { severity: ticket }
        annotations: { summary: "an erasure in {{ $labels.topic }} is not complete; see weir erase --list" }

      - alert: WeirPolicyFailing
        expr: increase(weir_policy_errors_total[1h]) > 0
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.policy }} fails on records of {{ $labels.topic }}; see weir clean --dry-run" }

      - alert: WeirSlowSyncs
        expr: histogram_quantile(0.99, rate(weir_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "the disk of {{ $labels.instance }} is slow to sync" }

      - alert: WeirAtItsLimits
        expr: rate(weir_refusals_total{reason=~"accept|busy|connections"}[5m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "clients are being turned away ({{ $labels.reason }})" }

      - alert: WeirGroupFallingBehind
        expr: weir_group_lag > 10000 and deriv(weir_group_lag[15m]) > 0
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.group }} is falling behind in {{ $labels.topic }}" }

      - alert: WeirPartitionUnavailable
        expr: max by (trouble) (weir_cluster_troubled_partitions{trouble=~"leaderless|offline|unconfirmed|below_minimum"}) > 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "partitions take no writes ({{ $labels.trouble }}); see weir cluster status" }

      - alert: WeirEtcdUnreachable
        expr: weir_cluster_etcd_up == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} cannot read or change etcd; see weir cluster status" }

      - alert: WeirUnderReplicated
        expr: max(weir_cluster_troubled_partitions{trouble="under_replicated"}) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "replicas are out of sync; see weir cluster status" }

      - alert: WeirFilesDisagree
        expr: max by (broker) (weir_cluster_file_differs) == 1
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "the file of broker {{ $labels.broker }} is not the one that the cluster goes by" }
