groups:
  - name: offramp
    rules:
      # increase() misses what a daemon lost before its first scrape, so the count itself is used.
      - alert: OfframpStepsLost
        expr: >
          (offramp_steps_total{state=~"failed|partial"} > 0)
          unless (offramp_steps_total offset 15m == offramp_steps_total)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has {{ $value }} {{ $labels.state }} steps; `offramp ls` says why."

      - alert: OfframpStorageStalled
        expr: >
          offramp_pending_steps > 0
          and (rate(offramp_arena_full_seconds_total[5m]) > 0.9)
          and (rate(offramp_written_bytes_total[5m]) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Ranks on {{ $labels.node }} wait for room, and nothing is written there."

      # A daemon that leaves takes its address away. One that is killed does not.
      - alert: OfframpDaemonDown
        expr: up{job="offramp"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon at {{ $labels.instance }} was killed, or does not answer."

      - alert: OfframpArenaFull
        expr: rate(offramp_arena_full_seconds_total[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The arena on {{ $labels.node }} is full {{ $value | humanizePercentage }} of the time."

      - alert: OfframpStepsSkipped
        expr: increase(offramp_steps_total{state="skipped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} skips steps because its arena is full."

      - alert: OfframpRanksWait
        expr: >
          rate(offramp_rank_wait_seconds_sum[10m])
          / (rate(offramp_rank_wait_seconds_sum[10m]) + rate(offramp_rank_compute_seconds_total[10m]))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ranks on {{ $labels.node }} spend {{ $value | humanizePercentage }} of their time on output."
