-- oldest client: 1
--
-- Rows that carry history have the commits at which they were `born` and `died`. Such a row belongs to
-- snapshot N when born <= N < coalesce(died, infinity). Tables that every commit writes have no foreign
-- keys, which would cost a query each; `mountctl fsck` checks those references.

-- Exactly one row.
create table installation (
    id uuid primary key default gen_random_uuid(),
    store text,
    mount_role text,
    mount_password text
);
create unique index installation_single on installation ((true));
insert into installation default values;

-- The lock on this row orders every change to the workspace, its agents and its locks.
create table workspace (
    id integer generated always as identity primary key,
    name text not null unique,
    created timestamptz not null default now(),
    channel text not null default 'cairnfs_' || replace(gen_random_uuid()::text, '-', ''),
    owner integer not null default 1,
    head bigint not null default 0,
    -- Inodes, documents and contents are numbered from here, so no number is ever reused.
    last_id bigint not null default 1,
    -- No hold lasts past this, which spares most changes a look at the holds.
    held_until timestamptz not null default '-infinity',
    -- Rises when every mount is asked to report what it has open and what it has read.
    roll_call bigint not null default 0,
    -- Signs its links.
    share_key bytea not null default uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()),
    -- Whether it has any rule file but workflows, which spares other workspaces' commits a look at them.
    governed boolean not null default false
) with (fillfactor = 10);

-- A layer of rows over main, which is branch 0. Branch -1 has no row here: it holds the versions that have
-- left a layer, for the requests that name them.
create table branch (
    workspace integer not null references workspace on delete cascade,
    id integer not null,
    name text not null,
    kind text not null check (kind in ('branch', 'transaction', 'proposals')),
    -- The commit at which it sees main. An agent's proposals have none, and lie over the live tree.
    forked_at bigint,
    -- Its own last commit.
    head bigint not null default 0,
    agent integer not null,
    lease bigint not null,
    -- Chosen by the client, so asking twice makes one branch.
    key uuid not null default gen_random_uuid(),
    -- Who else may use it; null for every agent.
    guests integer[],
    -- The first write that was refused in it.
    refusal text,
    created timestamptz not null default now(),
    removed timestamptz,
    primary key (workspace, id)
) with (fillfactor = 50);
create unique index branch_name on branch (workspace, name) where removed is null and kind <> 'proposals';

-- An inode that a branch has made or changed. Its versions and all its names are then the branch's rows,
-- and main's no longer count there.
create table drafted (
    workspace integer not null,
    branch integer not null,
    inode bigint not null,
    -- The commit of main that it was copied from, with its `born`; null if the branch made it.
    base bigint,
    request integer,
    writers integer[] not null,
    primary key (workspace, branch, inode)
);
create index drafted_request on drafted (request, workspace) where request is not null;

-- What has been read in a branch, which a transaction must find unchanged.
create table branch_read (
    workspace integer not null references workspace on delete cascade,
    branch integer not null,
    document bigint not null,
    primary key (workspace, branch, document)
);

create table tag (
    workspace integer not null references workspace on delete cascade,
    name text not null,
    commit bigint not null,
    agent integer not null,
    created timestamptz not null default now(),
    primary key (workspace, name)
);

-- A compiled glob. The regular expressions match a path's bytes read as LATIN1.
create type glob as (
    source bytea,
    -- Every path that matches contains these bytes.
    needle bytea,
    pattern text,
    -- One for each leading run of the glob's parts: a folder that matches one may have matches beneath it.
    stems text[]
);

-- Access: 0 hide, 1 read, 2 append, 3 propose, 4 write. As it was given, a rule may also be -1, local, or -2, the
-- group that its glob's source names.
create type rule as (access smallint, glob glob);

-- A removed agent keeps its row, since history names it. Agent 0 stands for whoever changes a source from outside.
create table agent (
    workspace integer not null references workspace on delete cascade,
    id integer not null,
    name text not null,
    person boolean not null,
    given rule[] not null default '{}',
    -- What `given` comes to: each group is spelled out, and what is local is hidden.
    rules rule[] not null,
    unrestricted boolean not null generated always as (coalesce(
        (rules[cardinality(rules)]).access = 4 and (rules[cardinality(rules)]).glob.source = '/', false)) stored,
    view_number integer not null default 1,
    view_since bigint not null,
    -- The branch that holds its proposals; 0 while it has no propose rule and nothing waits there.
    proposals integer not null default 0,
    paused boolean not null default false,
    -- What a source with row security is told of it.
    claims jsonb not null default '{}',
    -- Its quota.
    most_bytes bigint,
    most_files bigint,
    created timestamptz not null default now(),
    removed timestamptz,
    primary key (workspace, id)
);
create unique index agent_name on agent (workspace, name) where removed is null;

create table rule_group (
    workspace integer not null references workspace on delete cascade,
    name text not null,
    rules rule[] not null,
    primary key (workspace, name)
);

-- Only an agent with a quota has this: the sums of its charges, which are true as of the commit `counted`.
create table usage (
    workspace integer not null references workspace on delete cascade,
    agent integer not null,
    counted bigint not null default 0,
    bytes bigint not null default 0,
    files bigint not null default 0,
    primary key (workspace, agent)
) with (fillfactor = 50);

-- The bytes of a file that an agent wrote, and 1 if it made the file.
create table charge (
    workspace integer not null,
    agent integer not null,
    inode bigint not null,
    bytes bigint not null,
    files integer not null,
    -- A draft can go without a commit.
    is_draft boolean not null,
    primary key (workspace, agent, inode),
    foreign key (workspace, agent) references usage on delete cascade
);

create table token (
    workspace integer not null,
    id text not null,
    agent integer not null,
    hash bytea not null unique,
    -- Whose token was used to make it; null if the database's own login was.
    made_by integer,
    created timestamptz not null default now(),
    expires timestamptz not null,
    revoked timestamptz,
    primary key (workspace, id),
    foreign key (workspace, agent) references agent on delete cascade
);

-- What a person lets others read without a token, through that person's view.
create table share (
    workspace integer not null references workspace on delete cascade,
    id text not null,
    agent integer not null,
    -- It follows the document through renames. A source's file has none, and is known by its path.
    document bigint,
    path bytea not null,
    -- A public folder needs no link.
    is_public boolean not null,
    created timestamptz not null default now(),
    expires timestamptz not null,
    primary key (workspace, id)
);

-- A lease that has expired can be renewed, without its locks. One that has ended cannot.
create table lease (
    workspace integer not null,
    id bigint generated always as identity,
    agent integer not null,
    token text,
    hash bytea not null unique,
    since bigint not null,
    started timestamptz not null default now(),
    expires timestamptz not null,
    token_expires timestamptz not null,
    ended timestamptz,
    -- Rises when the lease loses a lock. A change that names an earlier epoch is refused.
    epoch integer not null default 0,
    -- How many connections its client had given up when it last locked or unlocked.
    generation bigint not null default 0,
    host text,
    pid integer,
    mount text,
    -- Its client's release, and the last migration that this knows.
    client text,
    client_schema integer,
    -- As of its last heartbeat: the commit that it had heard of, its open files as [inode, oldest version
    -- in use], and the snapshot that it shows. gc keeps all that these need.
    horizon bigint,
    open_files jsonb,
    snapshot bigint,
    roll_call bigint not null default 0,
    -- The number of the last batch that it added to the audit trail.
    audited bigint not null default 0,
    -- As of its last heartbeat: its own last commit, and the inodes whose saves were not over.
    saved bigint not null default 0,
    saving bigint[],
    -- The step of a run that it is for. Restrained, it has its agent's view, and no power of a person or the owner.
    step bigint,
    restrained boolean not null default false,
    primary key (workspace, id),
    foreign key (workspace, agent) references agent on delete cascade
) with (fillfactor = 50);

-- Numbers run from 1 to the workspace's head with no gap, whatever the branch. A save is numbered by its first
-- commit.
create table commit (
    workspace integer not null,
    number bigint not null,
    branch integer not null,
    save bigint not null,
    agent integer not null,
    lease bigint not null,
    -- Rises with each change that a lease submits, so a repeated or overtaken one is recognised.
    retry_key bigint not null,
    first_id bigint not null,
    time timestamptz not null,
    message text,
    -- Who merged or approved it, if that was not the agent who wrote it.
    landed_by integer,
    request integer,
    -- Set for the merge of a branch that several agents wrote, as it is on each of its changes.
    writers integer[],
    -- What its lease had read since its last commit, oldest first: each [inode, the commit that made the version],
    -- or for a row, an object or a search's hit [path in base64, the latest commit then].
    reads jsonb,
    primary key (workspace, number)
);
create index commit_reads on commit (lease, number) where reads is not null;
create unique index commit_retry on commit (lease, retry_key);
create index commit_save on commit (save, workspace, number);

-- What one commit did to one path. In a source, there is no inode, and the document is minus the source's id.
create table change (
    workspace integer not null,
    commit bigint not null,
    step integer not null,
    -- Tells apart the rows of one step: a hard-linked file changes under each of its names.
    part integer not null,
    kind text not null,  -- create, write, append, set, remove or rename
    path bytea not null,
    parent bigint not null,
    inode bigint not null,
    document bigint not null,
    is_folder boolean not null,
    quiet boolean not null,
    old_path bytea,
    old_parent bigint,
    replaced bigint,
    branch integer not null,
    -- Made to a scratch file that later became the document, and so no state of the document.
    aside boolean not null default false,
    writers integer[],
    primary key (workspace, commit, step, part)
);
create index change_document on change (document, workspace, commit, step);
create index change_path on change (substring(path for 512), workspace, commit);
create index change_renamed on change (old_parent) where kind = 'rename' and not is_folder;
-- Every name that a file has had, which is how links outlast renames. The expression is that of `slug_of`.
create index change_name on change (
    regexp_replace(lower(encode(path, 'escape') collate "C"), '^.*/|\.md$|[^a-z0-9/.]|\.', '', 'g'), workspace)
    where kind in ('create', 'rename') and not is_folder and not quiet;

create table entry (
    workspace integer not null,
    branch integer not null,
    inode bigint not null,
    born bigint not null,
    died bigint,
    parent bigint not null,
    name bytea not null,
    primary key (workspace, inode, branch, born, parent, name)
);
-- At most one live entry per name. This index is what makes O_EXCL and mkdir exclusive across hosts.
create unique index entry_live on entry (parent, workspace, branch, name) where died is null;
create index entry_dead on entry (parent, workspace, branch, name, died) where died is not null;

-- An inode has a live version exactly while it has a live entry; the root, inode 1, always has one.
-- A folder's mtime and ctime move in place when its entries change.
create table version (
    workspace integer not null,
    branch integer not null,
    inode bigint not null,
    born bigint not null,
    died bigint,
    document bigint not null,
    save bigint not null,
    mode integer not null,
    nlink integer not null,
    uid bigint not null,
    gid bigint not null,
    rdev bigint not null,
    size bigint not null,
    atime bigint not null,
    mtime bigint not null,
    ctime bigint not null,
    -- The bytes are the extents of `content` as they stood at commit `written`, and never change.
    content bigint not null,
    written bigint not null,
    -- A SQLite database, or its journal.
    quiet boolean not null,
    target bytea,
    -- Names and values in base64.
    xattrs jsonb,
    -- The content is another version's, so a partial write must copy its extents first.
    borrowed boolean not null default false,
    -- gc or purge has removed its bytes.
    forgotten boolean not null default false,
    -- The source that is shown here. Only the owner's management of sources changes such an inode.
    source integer,
    primary key (workspace, branch, inode, born)
) with (fillfactor = 90);
create index version_drafted on version (inode, born, workspace) where branch <> 0;

-- A run of bytes, held in the row or in a block. At any commit a content's extents do not overlap, and
-- what they leave out reads as zeros.
create table extent (
    workspace integer not null,
    content bigint not null,
    start bigint not null,
    length integer not null,
    born bigint not null,
    died bigint,
    block uuid,
    skip integer,
    data bytea
) with (toast_tuple_target = 8160);
create unique index extent_live on extent (workspace, content, start) where died is null;
create index extent_dead on extent (workspace, content, died) where died is not null;
alter table extent replica identity full;
do $$ begin
    alter table extent alter data set compression lz4;
exception when feature_not_supported then null;
end $$;

-- Written before the upload starts, so every object in the store has a row. An id is never reused.
create table block (
    workspace integer not null,
    id uuid not null,
    lease bigint not null,
    created timestamptz not null default now(),
    size integer not null,
    checksum text not null,
    -- A commit has named it, so no draft is still waiting to.
    used boolean not null default false,
    -- Nothing may name it any more. The row goes once the object has.
    doomed boolean not null default false,
    primary key (workspace, id)
);

-- A lock that the kernel asked for, on bytes first to last. Waiters are served in the order of their ids.
create table lock (
    workspace integer not null,
    id bigint generated always as identity,
    inode bigint not null,
    kind text not null,  -- flock, range, or open (a SQLite -shm file)
    lease bigint not null,
    owner bigint not null,
    pid integer not null,
    exclusive boolean not null,
    first bigint not null,
    last bigint not null,
    waiting boolean not null,
    since timestamptz not null default clock_timestamp(),
    branch integer not null,
    -- Set for a file in a source, whose inode is a negative number made from this.
    path bytea,
    primary key (workspace, inode, id),
    foreign key (workspace, lease) references lease on delete cascade
);

-- A lock on a path that binds every other agent, whether or not it asks.
create table hold (
    workspace integer not null,
    id bigint generated always as identity,
    path bytea not null,
    agent integer not null,
    since timestamptz not null,
    until timestamptz not null,
    primary key (workspace, id),
    foreign key (workspace, agent) references agent on delete cascade
);

-- The last one that matches a path decides what a stale save does there.
create table conflict_rule (
    workspace integer not null references workspace on delete cascade,
    id bigint generated always as identity,
    glob glob not null,
    policy text not null check (policy in ('merge', 'reject', 'overwrite')),
    primary key (workspace, id)
);

-- One stale save. Its two sides are versions, but what a merged save submitted is in no version.
create table conflict (
    workspace integer not null references workspace on delete cascade,
    save bigint not null,
    commit bigint not null,
    outcome text not null check (outcome in ('merged', 'conflict', 'overwritten')),
    reason text not null,
    inode bigint not null,
    their_inode bigint not null,
    their_version bigint not null,
    their_agent integer not null,
    submitted bytea,
    resolved timestamptz,
    branch integer not null,
    primary key (workspace, save)
);

-- The last one that matches a document's latest path decides how long its replaced versions are kept.
create table retention_rule (
    workspace integer not null references workspace on delete cascade,
    id bigint generated always as identity,
    glob glob not null,
    -- Null is for ever.
    seconds double precision,
    primary key (workspace, id)
);

-- While a request of proposals waits, its changes are the inodes that are drafted for it.
create table request (
    workspace integer not null references workspace on delete cascade,
    id integer not null,
    agent integer not null,
    lease bigint not null,
    branch integer not null,
    state text not null check (state in ('open', 'changes requested', 'merged', 'rejected', 'withdrawn')),
    -- Its author is a person, who made it in order to look it over and decide.
    own_decision boolean not null default false,
    -- Rises whenever what an approval would land has changed.
    revision integer not null,
    -- The last commit of its branch that it holds.
    written bigint not null,
    submitted boolean not null,
    message text,
    created timestamptz not null default now(),
    -- Set if it has no changes, and is the question that a run's step puts to one person.
    approver integer,
    step bigint,
    primary key (workspace, id)
) with (fillfactor = 50);
create index request_written on request (written, workspace);
create index request_unsubmitted on request (lease) where not submitted;

-- One document's change: in a submitted branch, or once it has been decided. A side that does not exist is
-- null. Spots are [the folder's document, path in base64].
create table request_change (
    workspace integer not null references workspace on delete cascade,
    request integer not null,
    id bigint generated always as identity,
    document bigint not null,
    before_inode bigint,
    before_born bigint,
    before_spots jsonb,
    after_inode bigint,
    after_born bigint,
    after_spots jsonb,
    writers integer[] not null,
    outcome text check (outcome in ('merged', 'rejected', 'withdrawn')),
    -- A change to a source has text and no versions, and its document is negative.
    source integer,
    before_text bytea,
    after_text bytea,
    primary key (workspace, request, id)
);
create index request_change_after on request_change (after_inode, after_born);

-- A comment, a decision, or that a revision was shown to someone.
create table request_note (
    workspace integer not null references workspace on delete cascade,
    request integer not null,
    id bigint generated always as identity,
    key uuid not null unique,
    agent integer not null,
    time timestamptz not null default now(),
    kind text not null,
    revision integer not null,
    text text,
    commit bigint,
    primary key (workspace, request, id)
);

-- Rows are only ever added. Writes are not here, since the commits are their record.
create table audit (
    workspace integer not null,
    time timestamptz not null,
    id bigint generated always as identity,
    agent integer not null,
    lease bigint,
    action text not null,
    path bytea,
    detail text,
    primary key (workspace, time, id)
);

-- Each BASE.yaml, POLICY.md and SKILL.md that main has. Like records and their keys, it is written by the commit
-- that changes the file.
create table rule_file (
    workspace integer not null references workspace on delete cascade,
    folder bigint not null,
    name bytea not null,
    -- The folder's path, and the MD5 of the path under which it holds.
    path bytea not null,
    reach text not null,
    -- What the check of the file made of it. Null for a skill, and for a file that is still empty.
    spec jsonb,
    primary key (workspace, folder, name)
);
create index rule_file_reach on rule_file (reach, workspace);

-- A record of a base on main, as its schema reads it.
create table record (
    workspace integer not null,
    folder bigint not null,
    name bytea not null,
    inode bigint not null,
    content bigint not null,
    written bigint not null,
    fields jsonb not null,
    -- Each [target, line, field, the folder that a relation is to], and the slugs of the targets.
    links jsonb not null,
    slugs text[] not null,
    primary key (workspace, folder, name)
);
create index record_inode on record (inode);
create index record_slugs on record using gin (slugs) with (fastupdate = off);

-- The primary key is what refuses a duplicate.
create table record_key (
    workspace integer not null,
    folder bigint not null,
    key uuid not null,
    name bytea not null,
    primary key (workspace, folder, key)
);
create index record_key_name on record_key (name, folder);

-- The bytes of a policy or skill that an agent has opened.
create table has_read (
    workspace integer not null references workspace on delete cascade,
    agent integer not null,
    content bigint not null,
    written bigint not null,
    primary key (workspace, agent, content, written)
);

-- Something outside, shown at a path. A removed one keeps its row, but not its secret.
create table source (
    workspace integer not null references workspace on delete cascade,
    id integer not null,
    path bytea not null,
    settings jsonb not null,
    -- Null if it uses that of its parent.
    secret text,
    parent integer,
    -- When the worker last looked at it, and what went wrong then.
    refreshed timestamptz,
    problem text,
    removed timestamptz,
    -- The same for the search index, which has the changes that were logged up to `indexed_until`.
    indexed timestamptz,
    index_problem text,
    indexed_until bigint not null default 0,
    primary key (workspace, id)
);

-- A row or object of a source, before and after. On main it is the record of a change that was made. In a
-- branch it is one that waits; or, if the two are equal, something that was read.
create table outside_change (
    workspace integer not null references workspace on delete cascade,
    branch integer not null,
    id bigint generated always as identity,
    source integer not null,
    commit bigint not null,
    request integer,
    agent integer not null,
    path bytea not null,
    before bytea,
    after bytea,
    primary key (workspace, branch, id)
);
create index outside_change_commit on outside_change (commit, workspace) where branch = 0;
create unique index outside_change_staged on outside_change (workspace, branch, sha256(path)) where branch <> 0;

-- The search index. Apart from the settings, all of it can be made again from the tree and the sources. The lock
-- on this row orders its changes, none of which takes the workspace's.
create table search_index (
    workspace integer primary key,
    settings jsonb not null default '{}',
    -- The globs that search skips, and one regular expression for them all.
    ignored text[] not null,
    ignored_pattern text not null,
    -- Every inode that was changed up to this commit, or that a branch up to this one sees, is indexed or queued.
    followed bigint not null default 0,
    last_branch integer not null default 0,
    -- The one worker that is indexing.
    lease bigint,
    -- How many passages there are, and how many words in them.
    passages bigint not null default 0,
    words bigint not null default 0,
    -- When someone last began to wait for it.
    asked timestamptz not null default '-infinity',
    swept timestamptz not null default now(),
    -- Why passages are not being embedded.
    problem text
) with (fillfactor = 50);

create table unindexed (
    workspace integer not null,
    inode bigint not null,
    commit bigint not null,
    -- Set if its bytes could not be fetched.
    retry timestamptz,
    problem text,
    primary key (workspace, inode)
);
create index unindexed_commit on unindexed (commit, workspace);

-- A file's bytes, or a source's row or object. It has no path in the tree, so moving a folder changes nothing
-- here; each search checks that its caller's tree has these bytes at this inode.
create table indexed (
    workspace integer not null,
    id bigint generated always as identity,
    inode bigint,
    content bigint,
    written bigint not null,
    -- The name that it was read under. Null if it is ignored, and so is here for grep alone.
    label bytea,
    is_text boolean not null,
    -- A bit for each trigram. Null for text that grep must always read.
    signature bytea,
    -- Why it has no passages.
    problem text,
    -- As a record has them, if it has any.
    links jsonb,
    slugs text[],
    -- Only a branch needs it.
    is_draft boolean not null default false,
    source integer,
    -- Of a source: the table or bucket, the row or object, and a digest of what a listing says of it.
    part bytea,
    path bytea,
    digest uuid,
    primary key (workspace, id)
) with (toast_tuple_target = 8160);
create unique index indexed_version on indexed (inode, content, written, workspace) where inode is not null;
create unique index indexed_item on indexed (source, workspace, sha256(path)) where source is not null;
create index indexed_slugs on indexed using gin (slugs) with (fastupdate = off) where slugs is not null;
create index indexed_draft on indexed (workspace) where is_draft;
create index indexed_problem on indexed (workspace) where problem is not null;

create table passage (
    workspace integer not null,
    -- Rises in the order of commit, since one transaction at a time adds any.
    id bigint generated always as identity,
    file bigint not null,
    place integer not null,
    line integer not null,
    last_line integer not null,
    -- The file's line for each of the text's, where they do not simply run on.
    lines integer[] not null,
    -- Of the heading and text, which are what is embedded.
    digest uuid not null,
    -- A hash for each use of a word, in order of value, so that a binary search counts one. The hashes are
    -- seeded with the workspace. Before them come -1 for an arbitrary quarter of all passages, -2 for a quarter
    -- of those, and so on, so that the index can draw samples.
    words integer[] not null,
    heading text not null,
    -- Empty in the one passage of a file that has only its name to be found by.
    text text not null,
    primary key (workspace, id)
) with (toast_tuple_target = 8160);
create unique index passage_file on passage (file, place);
create index passage_digest on passage (digest);
create index passage_words on passage using gin (words);

-- How many passages have a word.
create table term (
    workspace integer not null,
    word integer not null,
    passages integer not null,
    primary key (workspace, word)
) with (fillfactor = 70);

-- One model's vectors, which are in a table named vectors_ID, by passages' digests. Searches use a workspace's
-- oldest set, which goes once a newer one is complete.
create table vector_set (
    workspace integer not null,
    id integer generated always as identity,
    model jsonb not null,
    dimensions integer not null,
    -- Every passage up to this one has been dealt with.
    embedded bigint not null default 0,
    primary key (workspace, id)
) with (fillfactor = 50);

-- A workflow's or function's file, as main has it. The row outlasts the file, so that a save which removes the file and
-- makes it again misses no trigger.
create table workflow (
    workspace integer not null references workspace on delete cascade,
    id bigint generated always as identity primary key,
    folder bigint not null,
    name bytea not null,
    is_function boolean not null,
    -- Null while there is no file, or an empty one.
    spec jsonb,
    -- Of its triggers, or of the function.
    globs glob[] not null,
    -- The person who wrote or approved it.
    granted_by integer not null,
    -- Only later commits set it off.
    since bigint not null,
    save bigint not null,
    -- Its schedules have fired up to `scheduled`, and do next at `due`.
    scheduled timestamptz,
    due timestamptz,
    unique (workspace, folder, name)
);
create index workflow_function on workflow (workspace) where is_function;

create table automation (
    workspace integer primary key references workspace on delete cascade,
    -- The commits up to this one have been matched with the triggers.
    followed bigint not null default 0,
    last_run bigint not null default 0,
    hosts text[] not null default '{}',
    signing_key bytea not null default sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))
) with (fillfactor = 10);

create table secret (
    workspace integer not null references workspace on delete cascade,
    name text not null,
    value text not null,
    primary key (workspace, name)
);

-- A save that has touched a path which a trigger watches. The row goes in the transaction that starts its run.
create table sighting (
    workspace integer not null references workspace on delete cascade,
    id bigint generated always as identity primary key,
    workflow bigint not null,
    save bigint not null,
    path bytea not null,
    first_commit bigint not null,
    last_commit bigint not null,
    -- The first and the last of its changes there.
    first_kind text not null,
    last_kind text not null,
    inode bigint not null,
    document bigint not null,
    -- Where a file that was moved there came from.
    old_path bytea,
    -- It is not looked at before this.
    due timestamptz not null
);
create unique index sighting_once on sighting (workflow, save, sha256(path));
create index sighting_gone on sighting (workflow, sha256(path)) where last_kind = 'remove';
create index sighting_due on sighting (workspace, due);

-- That a request was opened or decided, until the workflows have heard of it.
create table request_event (
    workspace integer not null references workspace on delete cascade,
    request integer not null,
    kind text not null,
    time timestamptz not null default now(),
    primary key (workspace, request, kind)
);

create table run (
    workspace integer not null references workspace on delete cascade,
    id bigint not null,
    workflow bigint not null,
    -- The workflow as it was when the run began.
    path bytea not null,
    spec jsonb not null,
    agent integer not null,
    granted_by integer not null,
    event text not null,
    file bytea,
    variables jsonb not null,
    -- The workflows whose runs led to this one, and its own.
    chain bigint[] not null,
    started_by integer,
    key uuid unique,
    state text not null check (state in ('running', 'succeeded', 'failed', 'cancelled', 'stopped')),
    reason text,
    created timestamptz not null default clock_timestamp(),
    ended timestamptz,
    primary key (workspace, id)
);
create index run_workflow on run (workflow, id);
create index run_unfinished on run (workspace) where ended is null;

create table step (
    workspace integer not null,
    run bigint not null,
    place integer not null,
    id bigint generated always as identity unique,
    name text not null,
    state text not null default 'waiting' check (
        state in ('waiting', 'queued', 'running', 'asleep', 'asking', 'done', 'skipped', 'failed', 'cancelled')),
    -- A job counts only if it names the latest turn, and a result only if it names the latest attempt.
    turn integer not null default 0,
    attempt integer not null default 0,
    -- Since it last left `waiting`.
    tries integer not null default 0,
    failures integer not null default 0,
    key uuid not null default gen_random_uuid(),
    lease bigint,
    -- Set when its work is done and about to land: the lease's next commit to main, after this one, is that work.
    staged bigint,
    commit bigint,
    request integer,
    output text not null default '',
    log text not null default '',
    error text,
    started timestamptz,
    due timestamptz,
    ended timestamptz,
    primary key (workspace, run, place),
    foreign key (workspace, run) references run on delete cascade
);
