#!/usr/bin/env bash
# Usage: make.sh FIXTURE.tar.xz
# Stores every kind of thing with the mountctl on PATH, which is a release's, and packs the result. Run it as root.
# format1.tar.xz was made with commit da543fd. It holds:
#
#   home/        the home's files, without the embedded database
#   home.sql     pg_dump of that database, as a power cut leaves it
#   shop.sql     pg_dump of the application's database that /db shows
#   backup.tar   mountctl backup create, of the same moment
#   survey.json  what the release showed of it all; see survey.py
#
# Every key, password and token in it is an example that is written in this file.
set -euo pipefail
[ "$(hostname)" = example ] || exec unshare --uts bash -c 'hostname example && exec bash "$@"' - "$0" "$@"

fixture=$(realpath "$1") here=$(dirname "$(realpath "$0")") top=/tmp/cairnfs-fixture
export MOUNTCTL_HOME=$top/home TZ=UTC
O=$top/owner A=$top/ada B=$top/bo C=$top/clerk L=$top/learner F=$top/flows
umask 022
mkdir $top
cd $top
trap 'mountctl down --force; rm -rf --one-file-system $top' EXIT

m() { mountctl "$@"; }
flows() { mountctl --workspace flows "$@"; }
sql() { psql -qXAt -v ON_ERROR_STOP=1 "$url" -c "set search_path = cairnfs; $1"; }
state() { m --json status | jq -r "$1"; }
until_true() { for _ in $(seq 600); do [ "$(sql "$1")" = t ] && return; sleep 0.1; done; false; }
# Each block differs, and all compress well.
large() { seq -f "$1 %.0f $(printf '%04000d' 0)" "$2"; }
# race FILE THEIRS OURS: ada reads FILE, bo saves THEIRS, and ada saves OURS.
race() { cat "$A/$1" "$B/$1" >/dev/null; printf '%b\n' "$2" >"$B/$1"; printf '%b\n' "$3" >"$A/$1"; }

m init
m index model none
m index ignore '*.bin'
m workspace add flows
flows index model none
url=$(state .database) shop=${url/\/cairnfs\?//shop?}
sql "alter role $(sql 'select mount_role from installation') rename to cairnfs_mount_example;
     update installation set mount_role = 'cairnfs_mount_example', mount_password = 'example';
     update workspace set share_key = sha256('example')"

# Agents
m group set billing read:/billing write:/billing/notes hide:'**/.env'
m agent add ada write:/
m agent add bo write:/
m agent add clerk group:billing write:/drafts append:/log.txt read:/crm write:/crm/people local:node_modules
m agent add learner read:/notes read:/db propose:/notes propose:/db/customer
m agent add reviewer --person write:/
m agent add resting read:/
m agent pause resting
m agent add gone write:/
m agent quota clerk --bytes 1M --files 100
m agent claims clerk team=billing
m agent token clerk >/dev/null
sql "update token set id = '00000000', hash = sha256('cairn_00000000_example')"
m agent token ada --expires 1h >/dev/null
m agent token ada --revoke all
m up $O
for agent in ada bo clerk learner; do m mount $agent $top/$agent; done

# Files
mkdir -p $O/{notes,billing/notes,drafts,kinds/empty,logs,crm/{people,companies},races}
printf '# Plan\n\none\ntwo\nthree\nfour\nfive\n' >$A/notes/plan.md
echo 'Invoices are due in March.' >$O/billing/terms.md
echo 'MODE=example' >$O/billing/.env
(
  cd $O/kinds
  : >nothing
  printf '\\.\n\0\377' >$'odd \377\t\\\nname'
  printf '#!/bin/sh\n' >script
  chmod 750 script
  touch -d '2001-02-03 04:05:06.789' script
  echo linked >hard
  ln hard ../notes/hard-too
  ln -s ../notes/plan.md symbolic
  mkfifo pipe
  echo labelled >labelled
  setfattr -n user.colour -v 0x00ff labelled
  setfattr -n user.kind -v folder empty
  large first 1200 >large.bin
  truncate -s 3M sparse.bin
  echo end >>sparse.bin
  sqlite3 small.db 'create table t (x); insert into t values (1)'
)
echo first >$A/log.txt
echo second >>$B/log.txt
echo third >>$C/log.txt
m tag first
printf patched | dd of=$A/kinds/large.bin bs=1 seek=4194300 conv=notrunc status=none
echo 'message Tidy up' >$A/.vfs/ctl
sed -i s/one/ONE/ $A/notes/plan.md
echo message >$A/.vfs/ctl
cat $B/notes/plan.md >/dev/null
echo 'See [[plan]].' >$B/notes/summary.md
mkdir $A/old
echo moved >$A/old/file
mv $A/old $A/new
echo removed >$A/removed.md
rm $A/removed.md
echo mine >$C/drafts/own.md
mkdir $C/drafts/node_modules
echo local >$C/drafts/node_modules/index.js
m --as gone txn -m 'By an agent that has gone' -- sh -c 'echo landed >txn.md'
m agent remove gone

# Undo, restore, gc and purge
m tag before-mistake
echo mistake >>$B/log.txt
sed -i s/five/FIVE/ $B/notes/plan.md
m undo --agent bo --since before-mistake
echo spoiled >$O/billing/terms.md
m restore /billing --to first
m retention /logs 0
echo forgotten >$O/logs/today
echo kept >$O/logs/today
echo purged >$O/purged.md
m purge /purged.md --yes
m gc

# Stale saves
m on-conflict /races/rejected.md reject
m on-conflict /races/overwritten.md overwrite
for name in status other resolved overwritten rejected; do echo start >$O/races/$name.md; done
for round in 1 2 3; do race races/status.md "status $round by bo" "status $round by ada"; done
race races/other.md 'other by bo' 'other by ada'
race races/resolved.md 'resolved by bo' 'resolved by ada'
m conflicts resolve "$(m --json conflicts | jq '.[0].id')" theirs
race races/overwritten.md 'overwritten by bo' 'overwritten by ada'
race races/rejected.md 'rejected by bo' 'rejected by ada' || true
printf 'a\nb\nc\nd\ne\n' >$O/races/merged.md
race races/merged.md 'A\nb\nc\nd\ne' 'a\nb\nc\nd\nE'

# Rules
echo 'fields: {name: text}' >$O/crm/companies/BASE.yaml
printf 'fields: {name: text, email: text, company: {type: relation, to: /crm/companies}}\nunique: [email]\n' \
  >$O/crm/people/BASE.yaml
printf -- '---\nread: [/crm/POLICY.md]\nforbid: [credentials]\n---\nOne record a person.\n' >$O/crm/POLICY.md
printf -- '---\nname: Acme\n---\n' >$O/crm/companies/acme.md
cat $C/crm/POLICY.md >/dev/null
printf -- '---\nname: Ada\nemail: ada@acme.example\ncompany: acme\n---\n' >$C/crm/people/ada.md
for name in Twin Triplet; do
  printf -- '---\nname: %s\nemail: ada@acme.example\n---\n' $name >$C/crm/people/twin.md || true
done

# Sources
psql -qX "$url" -c 'create database shop'
psql -qX "$shop" -c "create table customer (id integer primary key, name text); insert into customer values (1, 'Ada'), (2, 'Bo')"
m source add /db "$shop" --writable
m source add /customers.csv /db --query 'select * from customer order by id' --every 1h
m source add /former "$shop"
m source remove /former
echo '{"name": "Ada King"}' >$A/db/customer/1.json
m source refresh /customers.csv

# Requests: 1 is merged, 2 rejected, 3 sent back, 4 waits with a row, and 5 is a branch.
propose() { echo "$2" >"$L/notes/$1.md"; echo "submit $2" >$L/.vfs/ctl; }
propose approved 'A good idea.'
m request show 1
m --as reviewer request show 1
m --as reviewer request approve 1
propose rejected 'A bad idea.'
m request reject 2 -m 'Not now.'
propose returned 'Half an idea.'
m request comment 3 'Say more.' --request-changes
echo '{"name": "Bo Lee"}' >$L/db/customer/2.json
propose waiting 'A new idea.'

# Branches
m branch add landed
echo landed >$A/.vfs/branches/landed/landed.md
m branch merge landed
m branch remove landed
m branch add sent
echo sent >$A/.vfs/branches/sent/sent.md
m --as ada branch submit sent
m branch add draft
D=$A/.vfs/branches/draft
cat $D/log.txt >/dev/null
sed -i s/four/FOUR/ $D/notes/plan.md
large draft 40 >$D/drafted.bin
mv $D/new $D/newer
rm $D/txn.md
m share /notes --public
m share /billing/terms.md --for 1h >/dev/null
sql "update share set expires = '2200-01-01' where not is_public"

# Workflows: run 1 has succeeded, 2 has failed, 3 sleeps, 4 waits for a person, and 5 has heard of that.
flows agent add runner write:/
flows mount owner $F
flows workflow host add hooks.example.com
echo example | flows workflow secret set WORD
sql "update automation set signing_key = sha256('example')"
mkdir $F/{inbox,out}
flow() { printf 'as: runner\non: %s\nsteps:\n%b\n' "$2" "$3" >$F/$1.workflow.yaml; }
flow count '{created: /inbox/*}' '  count: {run: wc -w <"$FILE" >"out/$STEM"; echo $WORD | wc -c, secrets: [WORD]}'
flow failing manual '  fail: {run: echo why >&2; false}'
flow asking manual '  ask: {approve: owner, timeout: 300d}\n  note: {needs: ask, write: /out/approved, text: approved}'
flow sleeping manual '  nap: {wait: 300d}'
flow hearing '{request: opened}' '  note: {append: /out/heard, text: $REQUEST}'
printf 'on: /*.upper\ntransform: tr a-z A-Z\n' >$F/upper.function.yaml
echo one two three >$F/inbox/done
until_true "select count(*) = 1 from run where state = 'succeeded'"
for name in failing sleeping asking; do flows workflow start /$name; done
until_true "select count(*) = 4 from step where state in ('failed', 'asking', 'asleep') or run = 5 and state = 'done'"
m index --wait

# The power cut finds a trigger that is not due yet, a request that no workflow has heard of, and locks.
echo one two >$F/inbox/late.tmp
until_true 'select count(*) > 0 from sighting'
kill -KILL "$(state .worker.pid)"
flows branch add late
echo late >$F/.vfs/branches/late/late.md
flows branch submit late
m --as bo lock /notes/summary.md --for 7d
python3 "$here/survey.py" $top >survey.json
m unmount $A
m unmount $B
exec 9<$O/log.txt
flock 9
m backup create backup.tar
kill -KILL $(state '.mounts[].pid')
exec 9<&-

dump=$(sql "select setting from pg_config where name = 'BINDIR'")/pg_dump
"$dump" --no-owner --inserts --rows-per-insert 100 --restrict-key example "$url" | grep -v '^\\\(un\)\?restrict' >home.sql
"$dump" --no-owner --inserts --restrict-key example "$shop" | grep -v '^\\\(un\)\?restrict' >shop.sql
tar -c --format=posix --owner=0 --group=0 --exclude={home/postgres,home/cache,'*.log','*.lock'} \
  home home.sql shop.sql backup.tar survey.json | xz -9 >"$fixture"
