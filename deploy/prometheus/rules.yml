# What Clicksift cannot say of itself. It delivers its own alerts (drift, interestingness, and a log
# that has gone silent), so a rule on clicksift_alerts_firing would tell you of each one twice.
groups:
  - name: clicksift
    rules:
      - alert: ClicksiftDown
        expr: absent(up{job="clicksift"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Clicksift process answers, so no alert about visitors can fire.

      - alert: ClicksiftInstanceDown
        expr: up{job="clicksift"} == 0 and on (job) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, though others do."

      - alert: ClicksiftRestarting
        expr: changes(process_start_time_seconds{job="clicksift"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Its log says why."

      - alert: ClicksiftNothingRead
        expr: sum by (job) (clicksift_lines_total) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Not one line has been read. Check the paths of the logs, and who may read them.

      - alert: ClicksiftLogUnreadable
        expr: clicksift_unreadable_files > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read a log. Its own log says which, and why."

      - alert: ClicksiftInputProblem
        expr: clicksift_input_notices{kind=~"missing|unparseable|clock"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A log has a notice of the kind {{ $labels.kind }}. The report says which log."

      - alert: ClicksiftLogGap
        expr: sum by (job) (increase(clicksift_log_gaps_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A log disappeared with lines that may be unread. The report says which.

      - alert: ClicksiftLinesDropped
        expr: |
          (sum by (job, outcome) (increase(clicksift_lines_total{outcome="unparsed"}[15m])) > 50)
            / on (job) group_left
          sum by (job) (increase(clicksift_lines_total[15m])) > 0.05
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of new lines are {{ $labels.outcome }}."

      - alert: ClicksiftAlertsUndelivered
        expr: sum by (job, receiver) (clicksift_undelivered_alerts) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.receiver }} receiver does not take its alerts. They are kept for it.

  - name: clicksift-kafka
    rules:
      - alert: ClicksiftWorkerUnhealthy
        expr: clicksift_kafka_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not working. Its /healthz says why."

      - alert: ClicksiftFallingBehind
        expr: |
          sum by (job) (clicksift_kafka_lag_records) > 500
            and
          sum by (job) (clicksift_kafka_lag_records) > sum by (job) (clicksift_kafka_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records come faster than the workers read them. Add a worker.

      - alert: ClicksiftShipperLost
        expr: sum by (job) (increase(clicksift_kafka_given_up_shippers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A shipper fell silent, and the workers went on without it.

      - alert: ClicksiftRecordsSetAside
        expr: sum by (job) (increase(clicksift_kafka_set_aside_records_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A topic holds records that the workers cannot use. See what else writes to it.
