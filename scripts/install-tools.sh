#!/bin/sh
# Installs those of the named programs (etcd, kcat, java, minio, mvn, postgres) that are missing: from
# Debian if run as root, or else from conda-forge into .tools. Failing both, it says what to install.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin
lists_updated=

works() {
    case $1 in
        java) javac -version ;;
        postgres) ls /usr/lib/postgresql/*/bin/postgres || command -v postgres ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

name_packages() {
    case $1 in
        etcd) debian=etcd-server conda=etcd brew=etcd ;;
        kcat) debian=kcat conda=kafkacat brew=kcat ;;
        java) debian=default-jdk-headless conda=openjdk=17 brew=openjdk@17 ;;
        minio) debian= conda=minio-server brew=minio ;;
        mvn) debian=maven conda=maven brew=maven ;;
        postgres) debian=postgresql conda=postgresql brew=postgresql ;;
    esac
}

from_debian() {
    [ -n "$debian" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
    [ -n "$lists_updated" ] || apt-get update -qq || return 1
    lists_updated=yes
    if [ "$1" = etcd ]; then
        # Unpacked only, because installing the package would start a system service.
        mkdir -p "$tools/etcd" && (
            cd "$tools/etcd" &&
                apt-get download -qq -o APT::Sandbox::User=root "$debian" &&
                dpkg-deb --extract "$debian"_*.deb . &&
                ln -sf "$tools/etcd/usr/bin/etcd" "$tools/bin/etcd"
        )
    else
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$debian" >/dev/null
    fi
}

from_conda_forge() {
    command -v micromamba >/dev/null || return 1
    micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "$conda" || return 1
    case $1 in
        java) ln -sf "$tools/java/bin/java" "$tools/java/bin/javac" "$tools/bin" ;;
        *) ln -sf "$tools/$1/bin/$1" "$tools/bin" ;;
    esac
}

status=0
for program in "$@"; do
    works "$program" && continue
    echo "Installing $program"
    mkdir -p "$tools/bin"
    name_packages "$program"
    from_debian "$program" || from_conda_forge "$program" || true
    if ! works "$program"; then
        on_debian=${debian:+"On Debian: sudo apt-get install $debian. "}
        echo "$program is missing. ${on_debian}On macOS: brew install $brew. On conda-forge: $conda" >&2
        status=1
    fi
done
exit $status
