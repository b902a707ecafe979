#!/bin/sh
# Runs every test of every module, with the race detector. It installs the servers and tools
# that are missing, with apt, Homebrew or micromamba; the tests start their own servers, on
# free loopback ports. Arguments go to go test.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

missing=
need() { # program, Debian's package, Homebrew's
	command -v "$1" >/dev/null && return
	if command -v apt-get >/dev/null; then missing="$missing $2"; else missing="$missing $3"; fi
}
need gcc "gcc libc6-dev" gcc # for the race detector
need redis-server redis-server redis
need memcached memcached memcached
need nginx nginx-light nginx
need caddy caddy caddy
need haproxy haproxy haproxy
need promtool prometheus prometheus
[ "$(uname)" != Linux ] || need systemd-analyze systemd systemd
need npm npm node
need pgbouncer pgbouncer pgbouncer
need pkill procps proctools
# Debian and Homebrew keep Postgres's programs off PATH; the tests look in the same places.
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || ls /opt/homebrew/opt/postgresql*/bin/initdb >/dev/null 2>&1 ||
	ls /usr/local/opt/postgresql*/bin/initdb >/dev/null 2>&1 || ls /home/linuxbrew/.linuxbrew/opt/postgresql*/bin/initdb >/dev/null 2>&1 ||
	need initdb postgresql postgresql@17

# shellcheck disable=SC2086 # the list is meant to split
if [ -z "$missing" ]; then
	:
elif command -v apt-get >/dev/null; then
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	install() { $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$@"; }
	$sudo apt-get update -q
	# Where promtool has a package of its own, the server is not needed.
	if apt-cache show promtool 2>/dev/null | grep -q '^Package:'; then missing=$(echo "$missing" | sed s/prometheus/promtool/); fi
	# Postgres's package would create a cluster and start it, unless told otherwise while it is installed.
	case "$missing " in *" postgresql "*)
		install postgresql-common
		no_cluster=/etc/postgresql-common/createcluster.d/ratelimiter-test.conf
		trap '$sudo rm -f "$no_cluster"' EXIT
		$sudo mkdir -p "${no_cluster%/*}"
		echo 'create_main_cluster = false' | $sudo tee "$no_cluster" >/dev/null
	esac
	install $missing
	# Debian leaves each new server running, and some listen on every interface.
	for package in $missing; do
		case $package in redis-server | memcached | nginx-light | caddy | haproxy | prometheus | pgbouncer)
			server=${package%-light}
			$sudo systemctl disable "$server" # which works without a running systemd too
			if [ -d /run/systemd/system ]; then
				$sudo systemctl stop "$server"
			elif [ -x "/etc/init.d/$server" ]; then
				$sudo invoke-rc.d "$server" stop
			fi
		esac
	done
elif command -v brew >/dev/null; then
	brew install $missing
else
	echo "test.sh: found neither apt-get nor brew; please install:$missing" >&2
	exit 1
fi

# Debian has no Traefik, and Debian 12 only Compose 1. If there is no other way to get
# one of them, its tests are skipped, unless it is required.
unpackaged() { # program, 1 if it is required
	prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ratelimiter/$1
	if command -v "$1" >/dev/null; then
		:
	elif [ -x "$prefix/bin/$1" ]; then
		PATH=$PATH:$prefix/bin
	elif command -v brew >/dev/null; then
		brew install "$1"
	elif command -v micromamba >/dev/null; then
		micromamba create -y -p "$prefix" --override-channels -c conda-forge "$1"
		PATH=$PATH:$prefix/bin
	else
		echo "test.sh: $1 is not on PATH, and neither is brew or micromamba to install it" >&2
		[ "$2" != 1 ] || exit 1
	fi
}
unpackaged traefik "${RATELIMITER_REQUIRE_TRAEFIK:-}"
unpackaged docker-compose "${RATELIMITER_REQUIRE_COMPOSE:-}"

[ -d examples/express/node_modules/express ] || (cd examples/express && npm install --no-audit --no-fund --no-package-lock --ignore-scripts)

export RATELIMITER_REQUIRE_SERVERS=1
for module in . examples/integrations bench; do
	go -C "$module" test -race "$@" ./...
done
