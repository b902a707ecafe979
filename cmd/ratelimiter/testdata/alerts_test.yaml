rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: every alert is quiet for ten healthy minutes, and fires on its trouble
    interval: 1m
    input_series:
      - {series: 'up{job="ratelimiter"}', values: 1x10 0x20}
      - {series: ratelimiter_storage_up, values: 1x10 0x20}
      - {series: ratelimiter_last_reload_successful, values: 1x10 0x20}
      - {series: ratelimiter_storage_unsaved, values: 0x10 1x20}
      - {series: ratelimiter_keys_refused_total, values: 7x10 8+1x20}
      - {series: ratelimiter_keys_evicted_total, values: 7x10 8+1x20}
      - {series: ratelimiter_bad_requests_total, values: 7x10 8+1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="RatelimiterDown"}', value: 1}
          - {labels: '{alertname="RatelimiterStorageDown"}', value: 1}
          - {labels: '{alertname="RatelimiterStorageFull"}', value: 1}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{}', value: 7}]

  - name: a target that has vanished is down
    interval: 1m
    input_series: [{series: 'up{job="ratelimiter"}', values: 1x3 stale}]
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="RatelimiterDown"}', value: 1}]
