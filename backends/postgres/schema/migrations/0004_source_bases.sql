-- oldest client: 4

-- What an agent last knew of a row or an object, which its next save there is checked against. It holds no content.
create table source_base (
    workspace integer not null references workspace on delete cascade,
    agent integer not null,
    source integer not null,
    path bytea not null,
    -- Whether the agent only passed it in a walk. That counts for the parts that it has not read or written.
    is_walk boolean not null,
    -- An object's tag, or a hash of each of a row's columns.
    fingerprints jsonb not null
);
create unique index source_base_path on source_base (sha256(path), workspace, agent, source, is_walk);
