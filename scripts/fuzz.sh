#!/bin/sh
# Runs each fuzz target for a while: scripts/fuzz.sh [DURATION], two minutes by default.
set -eu
cd "$(dirname "$0")/.."
git grep -o '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do
	go test "./$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-2m}" -fuzzminimizetime 20x
done
