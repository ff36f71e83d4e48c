#!/usr/bin/env bash
# Makes the Dockerfile's two bases where no registry is in reach. NAME is a minimal Debian, which
# like debian:bookworm-slim has no certificates. NAME-build adds this machine's, and its micromamba.
# Needs root, buildah, debootstrap and micromamba.
set -euo pipefail

name=${1:?usage: base-image.sh NAME}
for tool in buildah debootstrap micromamba; do
    command -v "$tool" >/dev/null || { echo "The base image needs $tool on the PATH." >&2; exit 2; }
done

container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
debootstrap --variant=minbase bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "${root:?}"/dev/*
buildah commit --quiet "$container" "$name"

certificates=/etc/ssl/certs/ca-certificates.crt
install -D -m 644 "$certificates" "$root$certificates"
install -m 755 "$(command -v micromamba)" "$root/usr/local/bin/"
settings=(--env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin)
for variable in SSL_CERT_FILE PIP_CERT MAMBA_SSL_VERIFY; do
    settings+=(--env "$variable=$certificates")
done
[ -z "${PIP_DEFAULT_TIMEOUT:-}" ] || settings+=(--env "PIP_DEFAULT_TIMEOUT=$PIP_DEFAULT_TIMEOUT")
buildah config "${settings[@]}" "$container"
buildah commit --quiet "$container" "$name-build"
