#!/bin/sh
# Unpacks Debian's RabbitMQ and Erlang into .tools/rabbitmq, for the benchmark of subscriptions.
# Installing the packages would start system services that listen on every interface.
set -eu

target=$(cd "$(dirname "$0")/.." && pwd)/.tools/rabbitmq
[ -d "$target" ] && exit 0
if ! command -v apt-get >/dev/null; then
    echo "The benchmark 'subscriptions' compares with Debian's RabbitMQ, and cannot run here." >&2
    exit 0
fi

echo "Installing rabbitmq"
[ "$(id -u)" != 0 ] || apt-get update -qq
erlang=$(apt-cache depends --recurse --important rabbitmq-server | grep '^erlang-')
rm -rf "$target.new" && mkdir -p "$target.new" && cd "$target.new"
# shellcheck disable=SC2086
apt-get download -qq -o APT::Sandbox::User=root rabbitmq-server $erlang
for package in *.deb; do
    dpkg-deb --extract "$package" . && rm "$package"
done
# Debian's start script ignores ERL_ROOTDIR in places.
sed -i 's|/usr/lib/erlang|"$ERL_ROOTDIR"|' usr/lib/erlang/bin/erl
mv "$target.new" "$target"
