# Alerting rules for Prometheus's rule_files. They assume that the job that scrapes the hypervisors is
# named prorata. See docs/tasks/monitoring.md.
groups:
  - name: prorata
    rules:
      - alert: ProrataHypervisorDown
        expr: up{job="prorata"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The hypervisor on {{ $labels.instance }} is not responding, so no GPU task can start there. Running tasks keep their limits."
      - alert: ProrataDeviceUnhealthy
        expr: prorata_device_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is unhealthy. `prorata status` says why."
      - alert: ProrataUncorrectableMemoryErrors
        expr: increase(prorata_device_ecc_errors_total{type="uncorrected"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} has had uncorrectable ECC errors. `prorata doctor` says whether it needs a reset."
      - alert: ProrataWarnings
        expr: prorata_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "`prorata status` on {{ $labels.instance }} has warnings."
      - alert: ProrataLimitBreached
        expr: increase(prorata_device_breaches_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A tenant of device {{ $labels.device }} on {{ $labels.instance }} exceeded its memory limit."
      - alert: ProrataUnattributedMemory
        expr: prorata_device_memory_unattributed_bytes > 1024 ^ 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Unmanaged processes hold {{ $value | humanize1024 }}B of device {{ $labels.device }} on {{ $labels.instance }}."
      - alert: ProrataSwapThrashing
        expr: avg_over_time(prorata_device_swap_thrashing[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is thrashing: it spends over 10% of its time swapping. Lower its swap factor, or give its busiest tenants guaranteed shares."
      - alert: ProrataTenantWaitsForSwap
        expr: rate(prorata_grant_swap_wait_seconds_total[15m]) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} waits for GPU memory more than a quarter of the time. See `prorata explain {{ $labels.id }}`."
      - alert: ProrataTenantOutOfMemory
        expr: increase(prorata_device_oom_errors_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A tenant of device {{ $labels.device }} on {{ $labels.instance }} got a CUDA out-of-memory (OOM) error. The dashboard and `journalctl -u prorata` name it."
      - alert: ProrataTenantThrottled
        expr: rate(prorata_grant_throttled_seconds_total[15m]) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} is throttled more than half of the time."
      - alert: ProrataGrantIdle
        expr: rate(prorata_grant_compute_seconds_total[1h]) < 0.05 * prorata_grant_compute_request_ratio unless prorata_grant_swap_guaranteed_bytes
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} uses less than 5% of its compute request. See `prorata usage`."
