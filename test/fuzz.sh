#!/usr/bin/env bash
# Runs each fuzz target in turn, since go test takes one a run. The arguments are the go test command.
set -euo pipefail
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Left alone, go test spends up to a minute on shrinking each new input.
fuzz() {
	"$@" -run '^$' -fuzz "^$target\$" -fuzzminimizetime 100x "${file%/*}" | tee "$log"
}

# Go 1.26 now and then reports the end of -fuzztime as a failure, with no input to blame.
lost_to_deadline() {
	grep -qx ' *context deadline exceeded' "$log" && ! grep -q 'Failing input' "$log"
}

grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ target; do
	echo "== $target in ${file%/*}"
	fuzz "$@" || { lost_to_deadline && echo "== $target again" && fuzz "$@"; } || exit
done
