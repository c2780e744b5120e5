#!/usr/bin/env bash
# Usage: make_windows1252.sh BACKUP.tar.xz
# Backs up two workspaces with the mountctl on PATH, which is a release's. `main` has a base in Windows-1252 and
# in UTF-16 with no mark. Both have a note in Windows-1251. windows1252.tar.xz was made with commit da543fd.
set -euo pipefail
[ "$(hostname)" = example ] || exec unshare --uts bash -c 'hostname example && exec bash "$@"' - "$0" "$@"

backup=$(realpath "$1") top=/tmp/cairnfs-windows1252
export MOUNTCTL_HOME=$top/home
mkdir $top
cd $top
trap 'mountctl down --force; rm -rf $top' EXIT

mkdir -p main/people plain
printf 'description: Invit\xe9s\nfields: {name: text, town: text}\n' >main/people/BASE.yaml
printf -- '---\r\nname: Zo\xeb\r\n---\r\nA cr\xeape.\r\n' >main/people/zoe.md
{ printf -- '---\nname: Ren\xe9\n---\nA souffl\xe9.\n'; printf 'A long life.\n%.0s' {1..11000}; } >main/people/long.md
printf -- '---\nname: Иван\n---\nБорщ.\n' | iconv -f utf-8 -t utf-16le >main/people/wide.md
printf -- '---\nname: Åsa\n---\n' | iconv -f utf-8 -t utf-16be >main/people/big-endian.md
printf '\xd1\xf7\xb8\xf2\n' | tee main/invoice.md >plain/invoice.md

mountctl init
mountctl workspace add plain
for name in main plain; do
  mountctl --workspace $name index model none
  mountctl --workspace $name import $name
  mountctl --workspace $name index --wait
done
mountctl backup create backup.tar
xz -9 <backup.tar >"$backup"
