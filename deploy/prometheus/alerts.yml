# Alerts on the metrics of `certspan watch`. Test with: promtool test rules alerts.test.yml
groups:
  - name: certspan
    rules:
      # A link whose finding is ignored is still refused, but fails no run.
      - alert: CertspanLinkRefused
        expr: >-
          count by (cluster, to, service)
          (certspan_link_verdict{verdict="refused"} unless on (cluster, instance) certspan_ok == 1) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "TLS links to {{ $labels.service }} on {{ $labels.to }} are refused"
          description: Run `certspan validate` for the cause and the fix.

      - alert: CertspanLinkUnreachable
        expr: >-
          count by (cluster, to, service)
          (certspan_link_verdict{verdict="unreachable"} unless on (cluster, instance) certspan_ok == 1) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.to }} cannot be reached"
          description: Its certificate cannot be checked while this lasts.

      # Also covers faults that break no link, like an exposed key or a stale endpoint, and warnings
      # under --fail-on warning.
      - alert: CertspanFinding
        expr: >-
          max by (cluster, instance, code) (
            certspan_findings{severity="error", ignored="false"}
            or on (cluster, instance)
            (certspan_findings{severity="warning", ignored="false"} and on (cluster, instance) certspan_ok == 0)
          ) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "certspan reports {{ $labels.code }}"
          description: "Run `certspan explain {{ $labels.code }}`."

      # A certificate with a short life is not due at 30 days.
      - alert: CertspanChainExpiresSoon
        expr: >-
          min by (cluster, instance, origin) (certspan_chain_expiry_timestamp_seconds) - time() < 30 * 86400
          and on (cluster, instance) certspan_findings{code="expires-soon", ignored="false"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The chain of {{ $labels.origin }} ends within 30 days"
          description: Run `certspan issue`, or rotate the CA if that is what ends.

      - alert: CertspanChainExpiring
        expr: min by (cluster, instance, origin) (certspan_chain_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The chain of {{ $labels.origin }} ends within 7 days, or has ended"
          description: Run `certspan issue`, or rotate the CA if that is what ends.

      - alert: CertspanNotValidating
        expr: >-
          certspan_watch_round_success == 0
          or time() - certspan_last_run_timestamp_seconds > 3 * certspan_watch_interval_seconds + 300
          or (time() - certspan_last_run_timestamp_seconds > 2 * 86400 unless certspan_watch_interval_seconds)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "certspan on {{ $labels.instance }} has no current result"
          description: Its log says why.

      - alert: CertspanNothingProved
        expr: >-
          certspan_links{verdict="unknown"} > 0
          unless on (cluster, instance) certspan_links{verdict!="unknown"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "certspan on {{ $labels.instance }} can judge no link"
          description: Run `certspan validate` there, and see what it lists as not checked.

      # One that was scraped in the last day, whatever its job; or any in a job named for certspan.
      - alert: CertspanDown
        expr: >-
          (group by (instance) (last_over_time(certspan_watch_rounds_total[1d]))
          unless on (instance) certspan_watch_rounds_total)
          or group by (instance) (up{job=~".*certspan.*"} == 0)
          or absent(certspan_watch_rounds_total)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: certspan watch is not being scraped
          description: No certificate alert can fire while this lasts.
