# Unit tests of the alert rules, with one sample a minute. In each, the bad instances must raise
# that one alert, and the near misses beside them none.
rule_files:
  - prometheus-alerts.yml

tests:
  - name: a failed scrape alerts unless it is a single one
    interval: 1m
    input_series:
      - series: up{job="utsuwa", instance="bad"}
        values: 1 1 1 0 0 0
      - series: up{job="utsuwa", instance="blip"}
        values: 1 1 1 1 1 0
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="UtsuwaDown", instance="bad"}'
            value: 1

  - name: a shard that stays silent alerts
    interval: 1m
    input_series:
      - series: memcached_up{job="utsuwa", instance="bad"}
        values: 1 1 1 0 0 0
      - series: memcached_up{job="utsuwa", instance="blip"}
        values: 1 1 1 1 1 0
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="UtsuwaStalled", instance="bad"}'
            value: 1

  - name: three restarts alert, and one does not
    interval: 1m
    input_series:
      - series: memcached_uptime_seconds{job="utsuwa", instance="bad"}
        values: 900 30 90 20 80 10 70
      - series: memcached_uptime_seconds{job="utsuwa", instance="upgraded"}
        values: 900 30+60x5
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="UtsuwaRestarting", instance="bad"}'
            value: 1

  - name: only a recent rejection alerts
    interval: 1m
    input_series:
      - series: memcached_connections_rejected_total{job="utsuwa", instance="bad"}
        values: 0x8 1x1
      - series: memcached_connections_rejected_total{job="utsuwa", instance="long-ago"}
        values: 0 5x8
      - series: memcached_connections_rejected_total{job="utsuwa", instance="reset"}
        values: 5x7 0x2
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - labels: '{alertname="UtsuwaRejectingConnections", instance="bad"}'
            value: 1

  - name: connections are measured against each server's own limit
    interval: 1m
    input_series:
      - series: memcached_current_connections{job="utsuwa", instance="bad"}
        values: 950x6
      - series: memcached_max_connections{job="utsuwa", instance="bad"}
        values: 1024x6
      - series: memcached_current_connections{job="utsuwa", instance="roomy"}
        values: 950x6
      - series: memcached_max_connections{job="utsuwa", instance="roomy"}
        values: 4096x6
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="UtsuwaConnectionsNearLimit", instance="bad"}'
            value: 1

  - name: only a recent refused write alerts
    interval: 1m
    input_series:
      - series: memcached_item_no_memory_total{job="utsuwa", instance="bad"}
        values: 0x8 1x1
      - series: memcached_item_no_memory_total{job="utsuwa", instance="long-ago"}
        values: 0 5x8
      - series: memcached_item_no_memory_total{job="utsuwa", instance="reset"}
        values: 5x7 0x2
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - labels: '{alertname="UtsuwaRefusingWrites", instance="bad"}'
            value: 1

  - name: misses alert only with evictions and real traffic
    interval: 1m
    input_series:
      - series: memcached_commands_total{job="utsuwa", instance="bad", command="get", status="hit"}
        values: 0+7000x45
      - series: memcached_commands_total{job="utsuwa", instance="bad", command="get", status="miss"}
        values: 0+3000x45
      - series: memcached_items_evicted_total{job="utsuwa", instance="bad"}
        values: 0+100x45
      - series: memcached_commands_total{job="utsuwa", instance="hitting", command="get", status="hit"}
        values: 0+9000x45
      - series: memcached_commands_total{job="utsuwa", instance="hitting", command="get", status="miss"}
        values: 0+1000x45
      - series: memcached_items_evicted_total{job="utsuwa", instance="hitting"}
        values: 0+100x45
      - series: memcached_commands_total{job="utsuwa", instance="not-full", command="get", status="hit"}
        values: 0+7000x45
      - series: memcached_commands_total{job="utsuwa", instance="not-full", command="get", status="miss"}
        values: 0+3000x45
      - series: memcached_items_evicted_total{job="utsuwa", instance="not-full"}
        values: 0+0x45
      - series: memcached_commands_total{job="utsuwa", instance="quiet", command="get", status="hit"}
        values: 0+7x45
      - series: memcached_commands_total{job="utsuwa", instance="quiet", command="get", status="miss"}
        values: 0+3x45
      - series: memcached_items_evicted_total{job="utsuwa", instance="quiet"}
        values: 0+1x45
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - labels: '{alertname="UtsuwaMissingWhileEvicting", instance="bad"}'
            value: 1

  - name: the saturated shard is named
    interval: 1m
    input_series:
      - series: utsuwa_shard_cpu_seconds_total{job="utsuwa", instance="bad", shard="0"}
        values: 0+30x25
      - series: utsuwa_shard_cpu_seconds_total{job="utsuwa", instance="bad", shard="1"}
        values: 0+57x25
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="UtsuwaShardSaturated", instance="bad", shard="1"}'
            value: 1

  - name: imbalance alerts only under load
    interval: 1m
    input_series:
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="bad", shard="0"}
        values: 0+300000x25
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="bad", shard="1"}
        values: 0+1200000x25
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="even", shard="0"}
        values: 0+900000x25
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="even", shard="1"}
        values: 0+1200000x25
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="quiet", shard="0"}
        values: 0+300x25
      - series: utsuwa_shard_requests_total{job="utsuwa", instance="quiet", shard="1"}
        values: 0+1200x25
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="UtsuwaShardImbalance", instance="bad"}'
            value: 1

  - name: waiting for buffers alerts unless it is brief
    interval: 1m
    input_series:
      - series: utsuwa_buffer_waiters{job="utsuwa", instance="bad"}
        values: 3x6
      - series: utsuwa_buffer_waiters{job="utsuwa", instance="burst"}
        values: 0x4 9 9
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="UtsuwaBuffersExhausted", instance="bad"}'
            value: 1

  - name: only a recent drop alerts
    interval: 1m
    input_series:
      - series: utsuwa_slow_kicks_total{job="utsuwa", instance="bad"}
        values: 0x8 1x1
      - series: utsuwa_slow_kicks_total{job="utsuwa", instance="long-ago"}
        values: 0 5x8
      - series: utsuwa_slow_kicks_total{job="utsuwa", instance="reset"}
        values: 5x7 0x2
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - labels: '{alertname="UtsuwaDroppingSlowClients", instance="bad"}'
            value: 1

  - name: a certificate alerts two weeks before its end
    interval: 1m
    input_series:
      - series: utsuwa_tls_certificate_expiry_timestamp_seconds{job="utsuwa", instance="bad"}
        values: 1123200x5
      - series: utsuwa_tls_certificate_expiry_timestamp_seconds{job="utsuwa", instance="15-days"}
        values: 1296000x5
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="UtsuwaCertificateExpiring", instance="bad"}'
            value: 1

  - name: failed handshakes alert unless they are few
    interval: 1m
    input_series:
      - series: utsuwa_tls_handshake_errors_total{job="utsuwa", instance="bad"}
        values: 0+20x20
      - series: utsuwa_tls_handshake_errors_total{job="utsuwa", instance="few"}
        values: 0+2x20
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="UtsuwaHandshakesFailing", instance="bad"}'
            value: 1

  - name: a flash tier that is off alerts at once
    interval: 1m
    input_series:
      - series: utsuwa_flash_shards_off{job="utsuwa", instance="bad"}
        values: 0 0 2
      - series: utsuwa_flash_shards_off{job="utsuwa", instance="good"}
        values: 0 0 0
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - labels: '{alertname="UtsuwaFlashOff", instance="bad"}'
            value: 1

  - name: a restore alerts if it lost items, and only for a while
    interval: 1m
    input_series:
      - series: utsuwa_restore_status{job="utsuwa", instance="crashed", status="not_saved"}
        values: 1x2
      - series: memcached_uptime_seconds{job="utsuwa", instance="crashed"}
        values: 60x2
      - series: utsuwa_restore_status{job="utsuwa", instance="cut", status="loaded"}
        values: 1x2
      - series: utsuwa_restore_lost{job="utsuwa", instance="cut"}
        values: 9x2
      - series: utsuwa_restore_no_flash{job="utsuwa", instance="cut"}
        values: 0x2
      - series: memcached_uptime_seconds{job="utsuwa", instance="cut"}
        values: 60x2
      - series: utsuwa_restore_status{job="utsuwa", instance="kept", status="loaded"}
        values: 1x2
      - series: utsuwa_restore_lost{job="utsuwa", instance="kept"}
        values: 0x2
      - series: utsuwa_restore_no_flash{job="utsuwa", instance="kept"}
        values: 0x2
      - series: memcached_uptime_seconds{job="utsuwa", instance="kept"}
        values: 60x2
      - series: utsuwa_restore_status{job="utsuwa", instance="first-start", status="empty"}
        values: 1x2
      - series: memcached_uptime_seconds{job="utsuwa", instance="first-start"}
        values: 60x2
      - series: utsuwa_restore_status{job="utsuwa", instance="long-ago", status="not_saved"}
        values: 1x2
      - series: memcached_uptime_seconds{job="utsuwa", instance="long-ago"}
        values: 1900x2
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - labels: '{alertname="UtsuwaRestoreFailed", instance="crashed", status="not_saved"}'
            value: 1
          - labels: '{alertname="UtsuwaRestoreFailed", instance="cut"}'
            value: 1

  - name: a file that cannot be used alerts at once
    interval: 1m
    input_series:
      - series: utsuwa_memory_file_usable{job="utsuwa", instance="bad"}
        values: 0x2
      - series: utsuwa_memory_file_usable{job="utsuwa", instance="good"}
        values: 1x2
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - labels: '{alertname="UtsuwaWillSaveNothing", instance="bad"}'
            value: 1

  - name: a failed reload alerts until one succeeds
    interval: 1m
    input_series:
      - series: utsuwa_last_reload_failed{job="utsuwa", instance="bad"}
        values: 0 1x60
      - series: utsuwa_last_reload_failed{job="utsuwa", instance="mended"}
        values: 0 1x58 0x1
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - labels: '{alertname="UtsuwaReloadFailed", instance="bad"}'
            value: 1

  - name: only a recent failure of following alerts
    interval: 1m
    input_series:
      - series: utsuwa_follow_failures_total{job="utsuwa", instance="bad"}
        values: 0x30 1x10
      - series: utsuwa_follow_failures_total{job="utsuwa", instance="long-ago"}
        values: 0 1x40
    promql_expr_test:
      - expr: sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="UtsuwaFollowingFailed", instance="bad"}'
            value: 1
