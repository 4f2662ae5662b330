# A cluster to develop against: no TLS, no authentication, and nothing kept after `down`.
name: tierlog

x-environment: &environment
  AWS_ENDPOINT_URL: http://localstack:4566
  AWS_ACCESS_KEY_ID: test
  AWS_SECRET_ACCESS_KEY: test
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  TIERLOG_METADATA: etcd://127.0.0.1:2379
  TIERLOG_STORE: s3://tierlog/cold

x-build: &build
  context: ..
  dockerfile: localstack/Dockerfile

# A broker advertises one host, to its clients and to its peers alike. The servers share etcd's
# network, so that 127.0.0.1 is right both inside and on the host.
x-server: &server
  build: *build
  environment: *environment
  network_mode: service:etcd
  stop_grace_period: 35s
  depends_on:
    etcd: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }

services:
  localstack:
    image: localstack/localstack:4.14.0
    environment:
      SERVICES: s3
      DISABLE_EVENTS: "1"
    ports: ["127.0.0.1:4566:4566"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:4566/_localstack/health"]
      interval: 2s
      retries: 60

  bucket:
    build: *build
    environment: *environment
    entrypoint: [python, /opt/create_bucket.py]
    depends_on:
      localstack: { condition: service_healthy }

  etcd:
    image: quay.io/coreos/etcd:v3.6.14
    command: >-
      etcd --data-dir /data
      --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
      --listen-peer-urls http://127.0.0.1:2380
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:8080:8080
      - 127.0.0.1:6650:6650
      - 127.0.0.1:9093:9093
      - 127.0.0.1:8081:8081
      - 127.0.0.1:6651:6651
    healthcheck:
      test: [CMD, etcdctl, --endpoints, "127.0.0.1:2379", endpoint, health]
      interval: 2s
      retries: 30

  bookie-1:
    <<: *server
    command: bookie --data-dir /data --port 3181

  bookie-2:
    <<: *server
    command: bookie --data-dir /data --port 3182

  bookie-3:
    <<: *server
    command: bookie --data-dir /data --port 3183

  broker-1:
    <<: *server
    command: >-
      broker --kafka-port 9092 --http-port 8080 --pulsar-port 6650
      --host 0.0.0.0 --advertise 127.0.0.1 --allow-unauthenticated

  broker-2:
    <<: *server
    command: >-
      broker --kafka-port 9093 --http-port 8081 --pulsar-port 6651
      --host 0.0.0.0 --advertise 127.0.0.1 --allow-unauthenticated

  offloader:
    <<: *server
    command: offloader
