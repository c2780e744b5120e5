-- oldest client: 7

-- A move that an agent is about to make by copying and removing. The row goes with its first change at the new path.
create table announced_move (
    workspace integer not null references workspace on delete cascade,
    agent integer not null,
    -- 0 for the live tree, with or without proposals.
    branch integer not null,
    old_path bytea not null,
    new_path bytea not null,
    is_folder boolean not null,
    announced timestamptz not null default now()
);
create index announced_move_agent on announced_move (workspace, agent);
-- False only if the workspace has no announced move, which spares a commit a look at them.
alter table workspace add has_announced_moves boolean not null default false;

-- A file or folder that was made in a branch or a proposal as the copy for such a move, and where its original was.
create table copy_origin (
    workspace integer not null references workspace on delete cascade,
    document bigint not null,
    path bytea not null
);
create index copy_origin_document on copy_origin (document, workspace);
