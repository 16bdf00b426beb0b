# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a sound pipeline is silent, even while an alert of its own fires
    interval: 1m
    input_series:
      - {series: 'up{job="clicksift",instance="a"}', values: 1x20 0 1x40}
      - {series: 'process_start_time_seconds{job="clicksift",instance="a"}', values: 5x20 9x40}
      - {series: 'clicksift_alerts_firing{job="clicksift",site="s",kind="drift"}', values: 1x60}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="page"}', values: 0+1000x60}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="unparsed"}', values: 0+40x60}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="unparsed",instance="b"}', values: 0x10 9000x50}
      - {series: 'clicksift_undelivered_alerts{job="clicksift",receiver="slack"}', values: 1x5 0x55}
      - {series: 'clicksift_kafka_healthy{job="clicksift",instance="a"}', values: 0x2 1x58}
      - {series: 'clicksift_kafka_lag_records{job="clicksift"}', values: 9000-100x60}
      - {series: 'clicksift_kafka_given_up_shippers_total{job="clicksift"}', values: 3x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a few bad lines on a quiet site are not worth an alert
    interval: 1m
    input_series:
      - {series: 'up{job="clicksift",instance="a"}', values: 1x60}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="unparsed"}', values: 1+1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1h, exp_samples: []}

  - name: one worker goes down, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="clicksift",instance="a"}', values: 0x20}
      - {series: 'up{job="clicksift",instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: ClicksiftDown, eval_time: 8m}
      - alertname: ClicksiftInstanceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: clicksift, instance: a}
            exp_annotations: {summary: "a does not answer, though others do."}
      - {alertname: ClicksiftInstanceDown, eval_time: 20m}
      - alertname: ClicksiftDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Clicksift process answers, so no alert about visitors can fire.

  - name: the format changes
    interval: 1m
    input_series:
      - {series: 'clicksift_lines_total{job="clicksift",outcome="page"}', values: 0+300x40}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="unparsed"}', values: 0+100x40}
    alert_rule_test:
      - alertname: ClicksiftLinesDropped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: clicksift, outcome: unparsed}
            exp_annotations: {summary: 25% of new lines are unparsed.}

  - name: each other fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="clicksift",instance="a"}', values: 1x30}
      - {series: 'process_start_time_seconds{job="clicksift"}', values: 0+60x30}
      - {series: 'clicksift_lines_total{job="clicksift",outcome="page"}', values: 0x30}
      - {series: 'clicksift_unreadable_files{job="clicksift"}', values: 1x30}
      - {series: 'clicksift_input_notices{job="clicksift",kind="missing"}', values: 1x30}
      - {series: 'clicksift_log_gaps_total{job="clicksift"}', values: 0x25 1x5}
      - {series: 'clicksift_undelivered_alerts{job="clicksift",receiver="slack"}', values: 2x30}
      - {series: 'clicksift_kafka_healthy{job="clicksift"}', values: 0x30}
      - {series: 'clicksift_kafka_lag_records{job="clicksift"}', values: 600+50x30}
      - {series: 'clicksift_kafka_given_up_shippers_total{job="clicksift"}', values: 0x25 1x5}
      - {series: 'clicksift_kafka_set_aside_records_total{job="clicksift"}', values: 0x25 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ClicksiftRestarting"}', value: 1}
          - {labels: '{alertname="ClicksiftNothingRead"}', value: 1}
          - {labels: '{alertname="ClicksiftLogUnreadable"}', value: 1}
          - {labels: '{alertname="ClicksiftInputProblem"}', value: 1}
          - {labels: '{alertname="ClicksiftLogGap"}', value: 1}
          - {labels: '{alertname="ClicksiftAlertsUndelivered"}', value: 1}
          - {labels: '{alertname="ClicksiftWorkerUnhealthy"}', value: 1}
          - {labels: '{alertname="ClicksiftFallingBehind"}', value: 1}
          - {labels: '{alertname="ClicksiftShipperLost"}', value: 1}
          - {labels: '{alertname="ClicksiftRecordsSetAside"}', value: 1}
