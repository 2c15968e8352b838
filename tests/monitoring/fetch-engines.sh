#!/usr/bin/env bash
# fetch-engines.sh DIRECTORY: unpacks Prometheus 3, VictoriaMetrics and their tools into DIRECTORY/bin. It installs nothing.
# Debian's stable release has Prometheus 2, so they come from its testing suite, through package lists of their own.
set -euo pipefail

die() { echo "fetch-engines.sh: $*" >&2; exit 1; }

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
[[ -e $keyring ]] && command -v apt-get >/dev/null ||
  die "this needs apt and debian-archive-keyring. Elsewhere, put prometheus, promtool, victoria-metrics and vmalert in $1/bin."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod a+rwx "$work" # apt downloads as a user of its own.
mkdir -p "$work"/{lists/partial,parts}
echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} testing main" >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
  -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work" -o Acquire::Languages=none)
"${apt[@]}" update || die "cannot read the package lists of Debian testing."
(cd "$work" && "${apt[@]}" download prometheus promtool victoria-metrics) || die "cannot download the packages."
for package in "$work"/*.deb; do
  dpkg-deb --extract "$package" "$work/root"
done
install -D -t "$1/bin" "$work"/root/usr/bin/{prometheus,promtool,victoria-metrics,vmalert}
