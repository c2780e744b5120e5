-- oldest client: 12

-- A commit that a repository has had. A first one has no parent there: it is a root, or where a shallow clone was cut.
-- Two repositories are clones if either has a first commit of the other.
create table git_commit (
    workspace integer not null,
    repository bigint not null,
    id bytea not null,
    is_first boolean not null,
    primary key (workspace, repository, id),
    foreign key (workspace, repository) references git_repository on delete cascade
);
create index git_commit_first on git_commit (workspace, repository) where is_first;
