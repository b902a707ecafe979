#!/bin/sh
# Runs two instances of the service on one Redis under load; see bench/soak.
# Usage: scripts/soak.sh [DURATION], such as 30s; ten minutes by default.
# It needs redis-server, and up to five minutes more for memory to come back.
set -eu
cd "$(dirname "$0")/../bench"
exec go run ./soak "${1:-10m}"
