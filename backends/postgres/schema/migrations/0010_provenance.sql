-- oldest client: 10

-- Something that a step was given or has read. The kind is file, name (of an entry that it listed or looked up), tree (all
-- that is in a folder), rows (a path in a source), view (anything that its agent sees), branch (the path is its id) or secret
-- (its name). With a `viewer`, it counts for that agent alone.
create type step_input as (kind text, path bytea, viewer integer);

-- Of its last attempt, with those of the earlier steps whose outputs it used.
alter table step add inputs step_input[] not null default '{}';
-- What its last attempt has left for the next, as `Masking` in api/jobs.py has it.
alter table step add masking jsonb;

-- Whose work went into one attempt at a step. It outlasts the run, since it is the lineage of the files that the
-- attempt wrote. An attempt that read nobody's work has no row.
create table provenance (
    workspace integer not null references workspace on delete cascade,
    lease bigint not null,
    step bigint not null,
    -- An agent's id, to one thing that it wrote.
    writers jsonb not null default '{}',
    -- The id of each of them that may not see the result, to the reason. Null until a command that may hold a secret has
    -- ended, and then only the owner may.
    withheld jsonb,
    primary key (workspace, lease)
);
create index provenance_step on provenance (step);

-- The commit that its variables are true of, and the agents that chose its inputs or its request's message.
alter table run add since bigint not null default 0, add input_writers integer[] not null default '{}';

-- A question covers the paths that it is `about`. It was asked of them as they were at one commit, and approved at another.
-- With `is_open_ended`, it names nothing in particular, and so covers whatever the later steps read.
-- One that `renews` an approval is asked because what that covered has changed.
-- A request with a step and no approver holds that step's changes.
alter table request add about bytea[] not null default '{}', add is_open_ended boolean not null default false,
                    add asked_at bigint, add approved_at bigint, add renews integer;
-- How much of a question's message, at its start, says where it comes from.
alter table request add origin_length integer;
create index request_step on request (step) where step is not null;

-- A source can change with no commit. So the rows and objects that a question is about are also known by a digest, under their
-- paths in base64; and so are they as a later step found them.
alter table request add digests jsonb not null default '{}';
alter table step add digests jsonb not null default '{}';

update run r set since = (select head from workspace where id = r.workspace) where state <> 'succeeded';
update request q
   set about = array_remove(array[r.file], null), is_open_ended = r.file is null,
       asked_at = (select coalesce(max(number), 0) from commit where workspace = q.workspace and time <= q.created)
  from step s, run r
 where s.id = q.step and (r.workspace, r.id) = (s.workspace, s.run) and r.state <> 'succeeded';
update request set approved_at = asked_at where state = 'merged' and asked_at is not null;
