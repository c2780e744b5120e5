-- Adding, listing and removing workspaces, and opening a lease with no token. Only the schema's owner may call these.

create function workspace_named(_name text) returns workspace language plpgsql as $$
declare
    w workspace;
begin
    select * into w from workspace where name = _name for no key update;
    if not found then
        perform fail('ENOENT', format('There is no workspace named %s.', _name),
                     _hint => 'See mountctl workspace list, or add it with mountctl workspace add.');
    end if;
    return w;
end $$;

create function admin_open_lease(_workspace text, _agent text, _secret bytea) returns void
language plpgsql as $$
declare
    w workspace := workspace_named(_workspace);
begin
    perform start_lease(
        agent_named(w.id, coalesce(_agent, (select name from agent where workspace = w.id and id = w.owner))),
        null, _secret);
end $$;

create function admin_add_workspace(_name text, _owner text, _uid bigint, _gid bigint) returns void
language plpgsql as $$
declare
    added integer;
    made bigint := extract(epoch from now()) * 1e9;
begin
    insert into workspace (name) values (_name) on conflict do nothing returning id into added;
    if not found then
        perform fail('EEXIST', format('There is already a workspace named %s. Choose another name.', _name));
    end if;
    insert into branch (workspace, id, name, kind, agent, lease) values (added, 0, 'main', 'branch', 1, 0);
    insert into agent (workspace, id, name, person, rules, view_since)
    values (added, 1, _owner, _owner = 'owner', owners_rules(), 0);
    insert into agent (workspace, id, name, person, rules, view_since, removed)
    values (added, 0, 'outside', false, '{}', 0, now());
    insert into version values (added, 0, 1, 0, null, 1, 0, 16877, 1, _uid, _gid, 0, 0, made, made, made, 1, 0, false);
    perform add_search_index(added);
    insert into automation (workspace) values (added);
end $$;

-- [id, name, owner, commits, created]
create function admin_workspaces() returns json language sql stable
    return (select coalesce(json_agg(json_build_array(w.id, w.name, a.name, w.head, w.created) order by w.name), '[]')
              from workspace w join agent a on a.workspace = w.id and a.id = w.owner);

create function admin_remove_workspace(_name text) returns json language plpgsql as $$
declare
    w workspace := workspace_named(_name);
    part text;
begin
    if is_backup_under_way() then
        perform fail('EBUSY', 'A backup is being made. Remove the workspace when that has ended.');
    end if;
    delete from search_index where workspace = w.id;
    perform drop_vector_sets(w.id, null);
    foreach part in array '{commit,change,entry,version,extent,block,drafted,audit,unindexed,indexed,passage,term,
                             record,record_key}'::text[]
    loop
        execute format('delete from %I where workspace = $1', part) using w.id;
    end loop;
    delete from procrastinate_jobs where queue_name = w.id::text and status <> 'doing';
    delete from workspace where id = w.id;
    perform pg_notify(w.channel, 'leases');
    return to_json(w.id);
end $$;

-- Those in which a worker has something to do.
create function admin_busy_workspaces() returns json language sql stable
    return (select coalesce(json_agg(w.name), '[]') from workspace w join search_index x on x.workspace = w.id
             where x.followed < w.head
                or exists (select from unindexed where workspace = w.id)
                or exists (select from branch where workspace = w.id and id > x.last_branch)
                or exists (select from source where workspace = w.id and removed is null and settings ?| '{every,indexed}')
                or exists (select from source where workspace = w.id and indexed is not null)
                or exists (select from git_repository where workspace = w.id and wanted > scanned)
                or awaits_embedding(x) or has_workflows(w.id));
