#!/usr/bin/env bash
# Installs Tensmith as a user would, and runs the example away from the checkout.
# Usage: ci/check-install.sh PIP_ARGUMENT...
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
source "$scratch/venv/bin/activate"
export PIP_CACHE_DIR="$scratch/pip"
pip install --quiet "$@"
# A wheel that pip kept would be installed again after the source has changed.
test -z "$(pip cache list --format=abspath 'tensmith*')"

cp -r "$(dirname "$0")/../examples" "$scratch"
cd "$scratch"
export TENSMITH_CACHE_DIR="$scratch/cache"

# Runs a command, and fails unless it succeeds and prints the text.
expect() {
    local text=$1
    shift
    "$@" | tee output.txt
    grep --quiet --fixed-strings "$text" output.txt
}

expect "at [0, 7]" tensmith run examples/digits.onnx --input image=examples/seven.npy
expect "digits.tsm" tensmith compile examples/digits.onnx
expect "at [0, 7]" tensmith run digits.tsm --input image=examples/seven.npy
expect "This is a 7" python examples/read_digit.py
for gpu in cuda opencl; do
    expect "$gpu.tsm" tensmith compile examples/digits.onnx --target "$gpu" -o "$gpu.tsm"
done

# A deployment has the runtime alone.
pip list --format=freeze | grep --only-matching '^tensmith[^=]*' | grep --invert-match runtime |
    xargs pip uninstall --quiet --yes onnx
read_digit="
import numpy, sys
from tensmith import runtime
print('digit', runtime.load(sys.argv[1])(numpy.load('examples/seven.npy')).argmax())"
expect "digit 7" python -c "$read_digit" digits.tsm
pip install --quiet pyopencl
XDG_CACHE_HOME="$scratch/cache" expect "digit 7" python -c "$read_digit" opencl.tsm
