-- oldest client: 8

-- What is known of a git directory, by its folder's inode. Its row is made when a view first needs it scanned.
create table git_repository (
    workspace integer not null references workspace on delete cascade,
    inode bigint not null,
    -- Every file that it had up to this commit has been scanned.
    scanned bigint not null default 0,
    -- A reader has been waiting since `wanted_since` for a scan up to this commit.
    wanted bigint not null default 0,
    wanted_since timestamptz,
    -- The lease that scans it, for as long as that lives.
    scanner bigint,
    -- Rises with each batch of new paths.
    generation integer not null default 0,
    primary key (workspace, inode)
);

-- A path that it has ever tracked, from the top of its work tree. A submodule's ends in a slash. Rows are only added.
create table git_path (
    workspace integer not null,
    repository bigint not null,
    -- Of the path, which may be too long for an index.
    digest bytea not null,
    path bytea not null,
    generation integer not null,
    primary key (workspace, repository, digest),
    foreign key (workspace, repository) references git_repository on delete cascade
);
create index git_path_generation on git_path (repository, generation);

-- The bytes of an index, a loose object or a pack, once the paths of all that they hold are in `git_path`.
create table git_file (
    workspace integer not null,
    repository bigint not null,
    content bigint not null,
    written bigint not null,
    primary key (workspace, repository, content, written),
    foreign key (workspace, repository) references git_repository on delete cascade
);

-- A cache: whether a view hides any of a repository's paths up to a generation. `basis` is a digest of the view's
-- rules and of where the work trees are.
create table git_verdict (
    workspace integer not null,
    repository bigint not null,
    basis text not null,
    generation integer not null,
    is_closed boolean not null,
    primary key (workspace, repository, basis),
    foreign key (workspace, repository) references git_repository on delete cascade
);

create index entry_git on entry (workspace, name, parent) where name in ('.git', 'objects');
create index change_gitfile on change (workspace) where not is_folder and substring(path from length(path) - 4) = '/.git';
