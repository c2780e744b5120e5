-- oldest client: 2

-- The last few versions that an agent has opened under a name, any of which its next save there may be made from.
-- What it wrote is in `change`. Under proposals the branch is 0.
create table merge_base (
    workspace integer not null references workspace on delete cascade,
    branch integer not null,
    agent integer not null,
    folder bigint not null,
    name bytea not null,
    inode bigint not null,
    version bigint not null,
    document bigint not null,
    -- The last lease that opened it.
    lease bigint not null,
    -- How much of it the agent has probably seen: 1 passed in a walk, 2 a glance, 3 a read, 4 all of it.
    attention smallint not null,
    primary key (folder, name, workspace, agent, branch, version)
);
create index merge_base_document on merge_base (document, workspace, agent);

-- A row is one version that one stale save found. The open rows of a document in a branch share an id, and are one
-- conflict. `their_agents` are all who wrote what the save had not seen.
alter table conflict add id bigint, add document bigint, add their_agents integer[];
update conflict f set id = save, their_agents = array[their_agent], document = coalesce((
    select document from version where workspace = f.workspace and inode = f.inode and born = f.commit limit 1), f.inode);
update conflict f set id = earliest.id
  from (select workspace, branch, document, min(save) as id from conflict
         where outcome = 'conflict' and resolved is null group by 1, 2, 3) earliest
 where (f.workspace, f.branch, f.document) = (earliest.workspace, earliest.branch, earliest.document)
   and f.outcome = 'conflict' and f.resolved is null;
alter table conflict drop their_agent, alter id set not null, alter document set not null,
    alter their_agents set not null, drop constraint conflict_pkey, add primary key (workspace, save, their_version);
create index conflict_id on conflict (workspace, id, commit);
create index conflict_open on conflict (workspace, document, branch) where outcome = 'conflict' and resolved is null;
