rule_files: [alerts.yml]
evaluation_interval: 1m

# Each test compares every alert that fires, so a false alarm fails it too.
tests:
  - name: a healthy cluster with an ignored error
    interval: 1m
    input_series:
      - { series: 'up{job="certspan"}', values: 1x60 }
      - { series: certspan_ok, values: 1x60 }
      - { series: certspan_watch_rounds_total, values: 1+1x60 }
      - { series: certspan_watch_round_success, values: 1x60 }
      - { series: certspan_watch_interval_seconds, values: 60x60 }
      - { series: certspan_last_run_timestamp_seconds, values: 0+60x60 }
      - { series: 'certspan_link_verdict{to="cp1", verdict="accepted"}', values: 1x60 }
      - { series: 'certspan_findings{code="key-exposed", severity="error", ignored="true"}', values: 1x60 }
      - { series: 'certspan_chain_expiry_timestamp_seconds{origin="a", kind="leaf"}', values: 2678400x60 }
      - { series: 'certspan_chain_expiry_timestamp_seconds{origin="not due", kind="leaf"}', values: 2160000x60 }
      - { series: 'certspan_link_verdict{to="ignored", verdict="refused"}', values: 1x60 }
      - { series: 'certspan_findings{code="served-differs", severity="warning", ignored="false"}', values: 1x60 }
      - { series: 'certspan_links{verdict="accepted"}', values: 1x60 }
      - { series: 'certspan_links{verdict="unknown"}', values: 1x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 1h, exp_samples: [] }

  - name: a refused link, seen from two nodes, is one alert
    interval: 1m
    input_series:
      - { series: certspan_watch_rounds_total, values: 1+1x60 }
      - { series: 'certspan_link_verdict{from="cp1", to="cp2", service="etcd-peer", verdict="refused"}', values: 1x60 }
      - { series: 'certspan_link_verdict{from="cp3", to="cp2", service="etcd-peer", verdict="refused"}', values: 1x60 }
    alert_rule_test:
      - { alertname: CertspanLinkRefused, eval_time: 4m, exp_alerts: [] }
      - alertname: CertspanLinkRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, to: cp2, service: etcd-peer }
            exp_annotations:
              summary: TLS links to etcd-peer on cp2 are refused
              description: Run `certspan validate` for the cause and the fix.

  - name: a reboot is quiet, and an outage is not
    interval: 1m
    input_series:
      - { series: certspan_watch_rounds_total, values: 1+1x60 }
      - { series: 'certspan_link_verdict{to="cp1", verdict="unreachable"}', values: 1x8 stale }
      - { series: 'certspan_link_verdict{to="cp2", verdict="unreachable"}', values: 1x60 }
      - { series: 'certspan_findings{code="unreachable", severity="error", ignored="false"}', values: 1x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 8m, exp_samples: [] }
      - expr: count by (alertname, to, code) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CertspanLinkUnreachable", to="cp2"}', value: 1 }
          - { labels: '{alertname="CertspanFinding", code="unreachable"}', value: 1 }

  - name: 29 days left warns, and 6 days pages
    interval: 1m
    input_series:
      - { series: certspan_watch_rounds_total, values: 1+1x60 }
      - { series: 'certspan_chain_expiry_timestamp_seconds{origin="a", kind="leaf"}', values: 2505600x60 }
      - { series: 'certspan_chain_expiry_timestamp_seconds{origin="b", kind="ca"}', values: 518400x60 }
      - { series: 'certspan_findings{code="expires-soon", severity="warning", ignored="false"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname, origin) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CertspanChainExpiresSoon", origin="a"}', value: 1 }
          - { labels: '{alertname="CertspanChainExpiresSoon", origin="b"}', value: 1 }
          - { labels: '{alertname="CertspanChainExpiring", origin="b"}', value: 1 }

  - name: a watcher that fails, hangs, is down, sees nothing or fails on warnings
    interval: 1m
    input_series:
      - { series: certspan_watch_rounds_total, values: 1+1x60 }
      - { series: 'certspan_watch_round_success{instance="fails"}', values: 0x60 }
      - { series: 'certspan_watch_interval_seconds{instance="hangs"}', values: 60x60 }
      - { series: 'certspan_last_run_timestamp_seconds{instance="hangs"}', values: 0x60 }
      - { series: 'up{job="certspan", instance="never up"}', values: 0x60 }
      - { series: 'certspan_watch_rounds_total{instance="down", job="kubernetes-pods"}', values: 1 2 stale }
      - { series: 'certspan_watch_rounds_total{instance="redeployed", pod="old"}', values: 1 2 stale }
      - { series: 'certspan_watch_rounds_total{instance="redeployed", pod="new"}', values: _x3 1+1x60 }
      - { series: 'certspan_last_run_timestamp_seconds{instance="textfile"}', values: -172800x60 }
      - { series: 'certspan_links{instance="blind", verdict="unknown"}', values: 6x60 }
      - { series: 'certspan_links{instance="blind", verdict="accepted"}', values: 0x60 }
      - { series: 'certspan_ok{instance="strict"}', values: 0x60 }
      - { series: 'certspan_findings{instance="strict", severity="warning", ignored="false"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CertspanNotValidating", instance="fails"}', value: 1 }
          - { labels: '{alertname="CertspanNotValidating", instance="hangs"}', value: 1 }
          - { labels: '{alertname="CertspanDown", instance="down"}', value: 1 }
          - { labels: '{alertname="CertspanDown", instance="never up"}', value: 1 }
          - { labels: '{alertname="CertspanNotValidating", instance="textfile"}', value: 1 }
          - { labels: '{alertname="CertspanNothingProved", instance="blind"}', value: 1 }
          - { labels: '{alertname="CertspanFinding", instance="strict"}', value: 1 }

  - name: no watcher at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CertspanDown"}', value: 1 }
