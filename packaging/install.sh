#!/bin/sh
# Installs prorata from the directory that holds this script, or upgrades it while tenants keep running.
set -eu
usage="usage: [DESTDIR=ROOT] $0 [PREFIX]    (default /usr/local)"
case $#:${1-} in
1:-h | 1:--help) echo "$usage" && exit ;;
0: | 1:[!-]*) prefix=$(realpath -ms -- "${1:-/usr/local}") ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
prefix=${prefix%/}
target=$(realpath -ms -- "${DESTDIR-}$prefix/")
list=lib/prorata/installed-files
new=.prorata-new
umask 022

cd "$(dirname "$0")"
[ -x bin/prorata ] || { echo "$PWD has no bin/prorata: use an unpacked tarball, or run make install" >&2; exit 1; }
files=$(find bin lib share ! -type d ! -path $list | sort)
old=$(cat "$target/$list" 2>/dev/null) || true
if ! mkdir -p "$target/lib/prorata" || [ ! -w "$target/lib/prorata" ]; then
    echo "cannot write to $target: run this script as root, or give another prefix" >&2
    exit 1
fi

# Copy everything before replacing anything, so that a full disk leaves the old version intact.
trap 'for file in $files $list; do rm -f "$target/$file$new"; done' EXIT
trap 'exit 1' HUP INT TERM
for file in $files; do
    mkdir -p "$target/${file%/*}"
    rm -f "$target/$file$new"
    case $file in
    *.service | */examples/containers/*.json)
        sed "s,/usr/local/,$(printf %s "$prefix" | sed 's/[,&\]/\\&/g')/,g" "$file" >"$target/$file$new" ;;
    *) cp -P "$file" "$target/$file$new" ;;
    esac
    [ -L "$file" ] || chmod a+rX "$target/$file$new"
done
echo "$files" >"$target/$list$new"

# Replace by renaming: a tenant's process that found the stub missing or half written would run with no limit.
for file in $files $list; do
    mv -fT "$target/$file$new" "$target/$file"
done
trap - EXIT
for file in $old; do
    grep -qxF "$file" "$target/$list" || rm -f "$target/$file"
done

[ -z "${DESTDIR-}" ] || exit 0
case $prefix in
/usr | /usr/local) unit=prorata ;;
*) unit=$prefix/lib/systemd/system/prorata.service ;;
esac
echo "Installed $("$prefix/bin/prorata" --version) in $prefix."
if [ -n "$old" ]; then
    echo "Next: systemctl daemon-reload && systemctl try-restart prorata && $prefix/bin/prorata doctor"
else
    echo "Next: systemctl enable --now $unit && $prefix/bin/prorata doctor"
fi
[ -d /run/systemd/system ] ||
    echo "Without systemd, have your init system run (or restart) \"$prefix/bin/prorata hypervisor\" as root instead."
