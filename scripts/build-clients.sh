#!/bin/sh
# Builds the tests' Go clients and installs KafkaJS, into .tools/clients.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
clients=$root/.tools/clients
PATH=$root/.tools/bin:$PATH

CGO_ENABLED=0 go -C "$root/tests/clients/go" build -o "$clients/go-clients" .
CGO_ENABLED=0 go -C "$root/tests/pulsar_clients/go" build -o "$clients/pulsar-go" .
npm install --prefix "$clients" --silent --no-audit --no-fund --no-update-notifier kafkajs@2.2.4
