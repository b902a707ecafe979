#!/bin/sh
# Runs limiters on a Redis cluster under pressure, then two instances of the service
# through restarts of their Redis; see bench/soak.
# Usage: scripts/soak.sh [DURATION], such as 1m; ten minutes by default.
# It needs redis-server, and up to five minutes more for memory to come back.
set -eu
cd "$(dirname "$0")/../bench"
exec go run ./soak "${1:-10m}"
