#!/usr/bin/env bash
# fetch-kernel.sh METAPACKAGE FILE: saves the kernel that a Debian metapackage stands for today. It installs nothing.
set -euo pipefail

die() { echo "fetch-kernel.sh: $*" >&2; exit 1; }

command -v apt-get >/dev/null || die "this needs Debian's apt. Elsewhere, name an x86-64 kernel with GUEST_KERNEL=FILE."
package=$(apt-cache depends "$1" 2>/dev/null | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ {print $2}') || true
[[ -n $package ]] || die "apt knows no kernel for $1. Run apt-get update, or name a kernel with GUEST_KERNEL=FILE."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod a+rwx "$work" # apt downloads as a user of its own.
(cd "$work" && apt-get -qq download "$package") || die "cannot download $package. Run apt-get update."
dpkg-deb --fsys-tarfile "$work"/*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$work/vmlinuz"
install -D -m 644 "$work/vmlinuz" "$2"
