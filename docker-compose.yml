# docker compose up -d                                   a simulated shop
# CLICKSIFT_LOGS=/var/log/nginx docker compose up -d     your own logs
#
# Then see http://127.0.0.1:9477 and, for Grafana, http://127.0.0.1:3000. docs/operations.md says more.
name: clicksift

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 1m

x-clicksift: &clicksift
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]

x-settings: &settings ./deploy/clicksift.toml:/etc/clicksift/clicksift.toml:ro

# Your own logs get other topics and another shipper state, so they never mix with simulated ones.
x-worker: &worker
  <<: *clicksift
  command: >-
    worker --broker kafka:9092 --topic-prefix clicksift${CLICKSIFT_LOGS:+-logs}
    --config /etc/clicksift/clicksift.toml --listen 0.0.0.0:9477
  environment:
    CLICKSIFT_ALERTMANAGER_URL: http://alertmanager:9093
    CLICKSIFT_ALLOWED_HOSTS: ${CLICKSIFT_ALLOWED_HOSTS:-}
    CLICKSIFT_APPRISE_URL: ${CLICKSIFT_APPRISE_URL:-}
    CLICKSIFT_PUBLIC_URL: ${CLICKSIFT_PUBLIC_URL:-}
    CLICKSIFT_SECRET: ${CLICKSIFT_SECRET:-}
    CLICKSIFT_SLACK_URL: ${CLICKSIFT_SLACK_URL:-}
    CLICKSIFT_WEBHOOK_URL: ${CLICKSIFT_WEBHOOK_URL:-}
  volumes: [*settings]
  depends_on:
    kafka: {condition: service_healthy}
  stop_grace_period: 30s
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:9477/healthz")

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    # Given any setting, this image drops all of its defaults. The broker has no published port.
    environment:
      CLUSTER_ID: Y2xpY2tzaWZ0LWthZmthIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *checks
      # The broker opens its port when it is ready for requests. Its own tools would start a JVM.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  simulator:
    <<: *clicksift
    extends: {file: deploy/simulator.yml, service: "simulator${CLICKSIFT_LOGS:+-off}"}
    command: simulate --live --out /logs/access.log ${CLICKSIFT_SIMULATE:---history 3d}
    volumes: ["simulated:/logs"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "find /logs/access.log -mmin -30 | grep -q ."]

  shipper:
    <<: *clicksift
    command: >-
      ship '/logs/${CLICKSIFT_LOG_FILES:-*access*log}'
      --broker kafka:9092 --topic-prefix clicksift${CLICKSIFT_LOGS:+-logs}
      --config /etc/clicksift/clicksift.toml --state /var/lib/clicksift/shipper${CLICKSIFT_LOGS:+-logs}
    # Group 4 is adm, which may read the web server's logs on Debian and Ubuntu.
    group_add: ["${CLICKSIFT_LOG_GROUP:-4}"]
    volumes:
      - *settings
      - ${CLICKSIFT_LOGS:-simulated}:/logs:ro
      - shipper:/var/lib/clicksift
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checks
      # It ends at any other failure. Without a broker it waits, and the lines stay in the logs.
      test: [CMD, bash, -c, ": </dev/tcp/kafka/9092"]

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:9477:9477"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:9478:9477"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.4
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.34.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.4
    # There is no account, and so no password: whoever reaches the port may look, and change nothing.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/traffic.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  alertmanager:
  grafana:
  kafka:
  prometheus:
  shipper:
  simulated:
