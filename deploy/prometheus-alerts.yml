# Alert rules for the job `utsuwa`. The thresholds are starting points.
# After a change, run `promtool test rules prometheus-alerts-test.yml`.
groups:
  - name: utsuwa
    rules:
      - alert: UtsuwaDown
        expr: up{job="utsuwa"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: utsuwa cannot be scraped
          description: Check that it runs, and that --metrics-listen can be reached.

      - alert: UtsuwaStalled
        expr: memcached_up{job="utsuwa"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A shard does not answer
          description: Look for CPU starvation or swapping, and restart the server.

      - alert: UtsuwaRestarting
        expr: resets(memcached_uptime_seconds{job="utsuwa"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: utsuwa keeps restarting
          description: Read its log, and check that -m fits the memory that it may use.

      # The figures of a restore stay until the next one, so the alert ends by itself.
      - alert: UtsuwaRestoreFailed
        expr: |
          (
            utsuwa_restore_status{job="utsuwa", status=~"not_saved|damaged|too_old|too_new"}
            or ignoring (status) utsuwa_restore_lost{job="utsuwa"} + utsuwa_restore_no_flash > 0
          )
          and ignoring (status) memcached_uptime_seconds < 1800
        labels: {severity: warning}
        annotations:
          summary: The last restart lost items that -e should have kept
          description: The log names the cause. Expect more misses until the cache is warm.

      - alert: UtsuwaWillSaveNothing
        expr: utsuwa_memory_file_usable{job="utsuwa"} == 0
        labels: {severity: warning}
        annotations:
          summary: The file of -e cannot be used, so the next restart will empty the cache
          description: The log's first lines name the cause. Mend the path or its owner.

      - alert: UtsuwaReloadFailed
        expr: utsuwa_last_reload_failed{job="utsuwa"} == 1
        labels: {severity: warning}
        annotations:
          summary: The last reload failed, so old passwords or an old certificate are in use
          description: The log names the file. Mend it and reload, or the next start will fail too.

      - alert: UtsuwaFollowingFailed
        expr: increase(utsuwa_follow_failures_total{job="utsuwa"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A migration or an upgrade lost its source, so the items that had yet to move are misses
          description: The log names the cause. Keep all clients on this server, and stop the old one.

      - alert: UtsuwaRejectingConnections
        expr: increase(memcached_connections_rejected_total{job="utsuwa"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Clients are turned away at the connection limit
          description: Raise -c, or find the client that leaks connections.

      - alert: UtsuwaConnectionsNearLimit
        expr: memcached_current_connections{job="utsuwa"} / memcached_max_connections > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the allowed connections are open
          description: Raise -c, or find the client that leaks connections.

      - alert: UtsuwaRefusingWrites
        expr: increase(memcached_item_no_memory_total{job="utsuwa"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Writes fail for lack of memory
          description: Raise -m, or allow eviction by leaving out -M.

      - alert: UtsuwaMissingWhileEvicting
        expr: |
          sum without (command, status) (
            rate(memcached_commands_total{job="utsuwa", command="get", status="miss"}[10m]) > 10
          )
          / sum without (command, status) (rate(memcached_commands_total{command="get"}[10m]))
          > 0.2
          and rate(memcached_items_evicted_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of reads miss while items are being evicted
          description: The working set may not fit. Raise -m, or add a server.

      - alert: UtsuwaShardSaturated
        expr: rate(utsuwa_shard_cpu_seconds_total{job="utsuwa"}[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} uses over 90% of its core
          description: If the others are busy too, add cores. If not, look for a hot key.

      - alert: UtsuwaShardImbalance
        expr: |
          max without (shard) (rate(utsuwa_shard_requests_total{job="utsuwa"}[5m]))
          > 3 * min without (shard) (rate(utsuwa_shard_requests_total[5m]))
          > 10000
        for: 15m
        labels: {severity: info}
        annotations:
          summary: One shard runs over three times as many requests as another
          description: Find the hot key with utsuwa top or stats hotkeys.

      - alert: UtsuwaBuffersExhausted
        expr: utsuwa_buffer_waiters{job="utsuwa"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Clients keep waiting for buffer memory
          description: Look for clients that ask for large values and read them slowly.

      - alert: UtsuwaDroppingSlowClients
        expr: increase(utsuwa_slow_kicks_total{job="utsuwa"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Stalled clients were dropped to free their buffers
          description: Look for clients that stop halfway through a request or a reply.

      - alert: UtsuwaCertificateExpiring
        expr: |
          utsuwa_tls_certificate_expiry_timestamp_seconds{job="utsuwa"} - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The TLS certificate expires within 14 days, or has expired
          description: Renew it, and reload the server.

      - alert: UtsuwaHandshakesFailing
        expr: rate(utsuwa_tls_handshake_errors_total{job="utsuwa"}[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: TLS handshakes keep failing
          description: The log names the clients and the cause.

      - alert: UtsuwaFlashOff
        expr: utsuwa_flash_shards_off{job="utsuwa"} > 0
        labels: {severity: critical}
        annotations:
          summary: Disk errors have turned the flash tier off
          description: The log names the last error. Repair or replace the disk, then restart.
