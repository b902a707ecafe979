#!/bin/sh
# Runs the simulation of a fleet on shared storages: simulate.sh [FIRST_SEED [SEEDS [FLAGS OF GO TEST]]]
# By default it runs 50,000 seeds from a new first one.
set -eu
cd "$(dirname "$0")/.."
first=${1:-$(date +%s)} seeds=${2:-50000}
shift $(($# < 2 ? $# : 2))
go test ./internal/core/shared -run Simulation -timeout 0 "$@" -args -seed "$first" -seeds "$seeds"
