#!/usr/bin/env bash
# Installs Debian's PoCL, which runs OpenCL on the CPU, and Oclgrind, which finds races in it.
set -euo pipefail

if compgen -G '/etc/OpenCL/vendors/*.icd' > /dev/null && command -v oclgrind > /dev/null; then
    exit
fi
as_root=$([[ $EUID == 0 ]] || echo sudo)
$as_root apt-get update --quiet
$as_root apt-get install --quiet --yes --no-install-recommends pocl-opencl-icd oclgrind
