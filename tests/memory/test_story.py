"""From a playbook to a lesson to a rule, with shell commands only."""

from tests.site import MOUNTCTL, shell

STORY = r"""
set -euo pipefail
mountctl() { "$PYTHON" "$ENTRY" --workspace story "$@"; }
refused() { if (eval "$1") 2>/dev/null; then echo "not refused: $1" >&2; exit 1; fi; }
person() { printf -- '---\nname: %s\nemail: %s\nsource: a call\nstatus: confirmed\n---\n' "$1" "$2"; }
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

"$PYTHON" "$ENTRY" workspace add story
mountctl starter
mountctl agent add first write:/
mountctl agent add second write:/
mountctl agent add chief --person write:/
for agent in first second chief; do mountctl mount $agent $TOP/$agent; done
person 'Ada King' ada@acme.example > $TOP/chief/memory/people/ada-king.md

cd $TOP/first
grep -q '\.vfs/playbooks' WORKSPACE.md
playbook=$(cat '.vfs/playbooks?q=add a person or contact' | grep -o -m1 'memory/people/AGENTS.md')
grep -q 'email:' $playbook

refused 'person Ada ADA@acme.example > memory/people/ada.md'
unread=$(tail -n 3 .vfs/errors | grep -oE '/POLICY.md|/skills/[a-z-]+/SKILL.md' | cut -c2-)
test "$(echo $unread)" = 'POLICY.md skills/house-rules/SKILL.md'
cat $unread > /dev/null

refused 'person Ada ADA@acme.example | cat > memory/people/ada.md'
record=$(grep -oP '/\K\S+(?= has the same email)' .vfs/errors)
test -e memory/people/ada.md.rejected
test ! -e $TOP/chief/memory/people/ada.md
rm memory/people/ada.md.rejected
sed -i 's/^status:/role: Buyer\n&/' $record
grep -q 'role: Buyer' $TOP/chief/memory/people/ada-king.md
cat > memory/lessons/by-email.md <<END
---
rule: Look a person up by email before adding them.
source: /$record
status: proposed
---
END

cd $TOP/second
cat POLICY.md skills/house-rules/SKILL.md > /dev/null
person Bo bo@acme.example > memory/people/bo.md

cd $TOP/chief
sed -i 's/status: proposed/status: adopted/' memory/lessons/by-email.md
cd /
request=$(mountctl --as chief --json promote | jq .id)
refused 'grep "by email" $TOP/second/skills/house-rules/SKILL.md'
refused 'mountctl --as first request approve $request'
mountctl --as chief request approve $request

cd $TOP/second
refused 'person Cy cy@acme.example > memory/people/cy.md'
tail -n 3 .vfs/errors | grep -q 'current version of /skills/house-rules/SKILL.md'
grep -q 'Look a person up by email before adding them.' skills/house-rules/SKILL.md
person Cy cy@acme.example | cat > memory/people/cy.md
cd /
for agent in first second chief; do mountctl unmount $TOP/$agent; done
"""


def test_a_lesson_of_one_agent_becomes_a_rule_for_the_next(site, tmp_path):
    shell(
        STORY,
        timeout=110,
        **site.environment | {"PYTHON": MOUNTCTL[0], "ENTRY": MOUNTCTL[1], "TOP": tmp_path},
    )
