#!/bin/sh
# Builds the release archives and their SHA256SUMS. Each archive has both commands, the licences,
# the manual, the schema of rule files, and the sample files that the manual's commands use.
#
#   scripts/release.sh VERSION [OS/ARCH ...]
#
# They go to dist/VERSION, or to $DIST/VERSION. It needs go, zip, and GNU tar, cp and sha256sum.
set -eu

die() {
	echo "release.sh: $*" >&2
	exit 1
}

[ $# -gt 0 ] || die "usage: scripts/release.sh VERSION [OS/ARCH ...]"
version=$1
shift
case $version in
*[!0-9A-Za-z.+-]*) die "VERSION may hold only letters, digits and . + -, got '$version'" ;;
v[0-9]*) ;;
*) die "VERSION must look like v1.2.3, got '$version'" ;;
esac
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 linux/386 linux/arm \
	darwin/amd64 darwin/arm64 windows/amd64 windows/arm64 windows/386

known=$(go tool dist list)
for platform; do
	echo "$known" | grep -qxF -e "$platform" || die "unknown platform '$platform'; 'go tool dist list' names them"
done

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
out=${DIST:-$root/dist}/$version
[ ! -e "$out" ] || die "$out already exists; remove it to build again"

# A failed run leaves nothing that could be taken for a release.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
umask 022
mkdir "$work/archives"

# licences prints those of the code that is linked in, which ask to travel with it.
licences() {
	echo "==> Go <=="
	cat "$(go env GOROOT)/LICENSE"
	modules=$(go -C "$root" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/ratelimiter ./cmd/envoy-ratelimit)
	echo "$modules" | sort -u | while read -r module dir; do
		printf '\n==> %s <==\n' "$module"
		find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +
		case $module in
		github.com/golang/freetype) # its LICENSE only offers a choice of two
			printf '\nThis software uses the FreeType License, and is based in part on the work of the FreeType Team.\n\n'
			cat "$dir/licenses/ftl.txt"
			;;
		github.com/go-analyze/charts) # its LICENSE does not mention the fonts that it embeds
			printf '\n%s\n' 'It embeds these fonts, under the SIL Open Font License 1.1 (https://openfontlicense.org):' \
				'Noto Sans, Copyright 2015 Google Inc.; Noto Sans Symbols, Copyright 2022 The Noto Project Authors;
Roboto, Copyright 2011 The Roboto Project Authors.'
			;;
		esac
	done
}

for platform; do
	echo "building $platform" >&2
	export CGO_ENABLED=0 GOOS="${platform%/*}" GOARCH="${platform#*/}" GOARM=6
	name=ratelimiter_${version}_${GOOS}_$GOARCH
	go -C "$root" build -trimpath -ldflags="-s -w -X main.version=$version" -o "$work/$name/" ./cmd/ratelimiter ./cmd/envoy-ratelimit
	# The files keep their paths, so that the manual's links between them work.
	(cd "$root" && cp -R --parents LICENSE README.md CHANGELOG.md docs rules/schema.json examples/rules/rules.json examples/replay "$work/$name/")
	licences >"$work/$name/THIRD_PARTY_LICENSES"
	if [ "$GOOS" = windows ]; then
		(cd "$work" && zip -qrX "archives/$name.zip" "$name")
	else
		tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$work/archives/$name.tar.gz" "$name"
	fi
done

(cd "$work/archives" && sha256sum ratelimiter_* >SHA256SUMS)
mkdir -p -- "$(dirname -- "$out")"
mv -- "$work/archives" "$out"
echo "$out"
