# Alerts on the metrics of `certspan watch`. Test with: promtool test rules alerts.test.yml
groups:
  - name: certspan
    rules:
      - alert: CertspanLinkRefused
        expr: count by (cluster, to, service) (certspan_link_verdict{verdict="refused"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "TLS links to {{ $labels.service }} on {{ $labels.to }} are refused"
          description: Run `certspan validate` for the cause and the fix.

      - alert: CertspanLinkUnreachable
        expr: count by (cluster, to, service) (certspan_link_verdict{verdict="unreachable"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.to }} cannot be reached"
          description: Its certificate cannot be checked while this lasts.

      # Also covers faults that break no link, like an exposed key or a stale endpoint.
      - alert: CertspanFinding
        expr: max by (cluster, code) (certspan_findings{severity="error", ignored="false"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "certspan reports {{ $labels.code }}"
          description: "Run `certspan explain {{ $labels.code }}`."

      - alert: CertspanChainExpiresSoon
        expr: min by (cluster, origin) (certspan_chain_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The chain of {{ $labels.origin }} ends within 30 days"
          description: Run `certspan issue`, or rotate the CA if that is what ends.

      - alert: CertspanChainExpiring
        expr: min by (cluster, origin) (certspan_chain_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The chain of {{ $labels.origin }} ends within 7 days, or has ended"
          description: Run `certspan issue`, or rotate the CA if that is what ends.

      - alert: CertspanNotValidating
        expr: >-
          certspan_watch_round_success == 0
          or time() - certspan_last_run_timestamp_seconds > 3 * certspan_watch_interval_seconds + 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "certspan watch on {{ $labels.instance }} has no current result"
          description: Its log says why.

      - alert: CertspanDown
        expr: up{job=~".*certspan.*"} == 0 or absent(certspan_watch_rounds_total)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: certspan watch is not being scraped
          description: No certificate alert can fire while this lasts.
