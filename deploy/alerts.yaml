groups:
  - name: ratelimiter
    rules:
      - alert: RatelimiterDown
        expr: up{job="ratelimiter"} == 0 or absent(up{job="ratelimiter"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The service does not answer, so requests fail or pass unlimited."}

      - alert: RatelimiterStorageDown
        expr: ratelimiter_storage_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The storage is down, so the rule file's onFailure decides."}

      - alert: RatelimiterStorageFull
        expr: increase(ratelimiter_keys_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "New clients are refused for lack of room. Raise -max-keys."}

      - alert: RatelimiterForgetsUsage
        expr: increase(ratelimiter_keys_evicted_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Keys that still have usage are dropped for lack of room. Raise -max-keys."}

      - alert: RatelimiterUsageUnsaved
        expr: ratelimiter_storage_unsaved == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The state file cannot be written, so a restart would forget usage."}

      - alert: RatelimiterReloadFailed
        expr: ratelimiter_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The rule file is broken. The old rules apply, and a restart would fail."}

      - alert: RatelimiterBadRequests
        expr: increase(ratelimiter_bad_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests lack a required header. Check -mode and the proxy's configuration."}
