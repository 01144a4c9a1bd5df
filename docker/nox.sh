#!/usr/bin/env bash
# Runs nox on this checkout, in a container.
# Usage: [BASE=python:3.13-slim] docker/nox.sh -s tests
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

image=$(docker build --quiet ${BASE:+--build-arg "BASE=$BASE"} "$root/docker")
exec docker run --rm --user "$(id -u):$(id -g)" --env HOME=/tmp \
    --volume "$root:/tensmith" "$image" "$@"
