-- oldest client: 11

-- The last few versions that an agent has had of a row, an object, or a table or base as a whole. It holds no content.
create table source_version (
    id bigint generated always as identity primary key,
    workspace integer not null references workspace on delete cascade,
    agent integer not null,
    -- 0 for a base.
    source integer not null,
    path bytea not null,
    -- A `SourceVersion`, without the fields that have their defaults.
    version jsonb not null
);
create index source_version_path on source_version (sha256(path), workspace, agent, source, id);
create index source_version_null_row on source_version (workspace, (version ->> 'null_row')) where version ? 'null_row';
