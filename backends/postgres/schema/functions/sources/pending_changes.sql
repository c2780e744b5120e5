-- Changes to objects that are stored before the bucket is written, so that what they replace outlives their writer.
-- `op_record` moves one to the log. If its writer never gets there, another client looks at the object and resolves it.

-- What stands for an inode in a lock on a file of a source.
create function path_inode(_path bytea) returns bigint language sql immutable
    return -('x00' || encode(substring(sha256(_path) for 7), 'hex'))::bit(64)::bigint;

-- The lock that is a turn at an object. It goes by bucket and key, since two sources may show one bucket.
create function turn_inode(c caller, _path bytea) returns bigint language sql stable
    return (select path_inode(case when settings ->> 'kind' = 'supabase' then substring(_path from length(path) + length('/.storage/') + 1)
                                   else convert_to(rtrim(substring(settings ->> 'url' from '^s3://([^?]*)'), '/'), 'UTF8')
                                        || substring(_path from length(path) + 1) end)
              from source s
             where workspace = (c).workspace and removed is null and is_source_folder(s) and is_within(_path, path));

create function end_turn(c caller, _path bytea, _owner bigint) returns void language plpgsql as $$
begin
    delete from lock where workspace = c.workspace and inode = turn_inode(c, _path) and kind = 'turn' and lease = c.lease
                       and owner = _owner;
    perform serve_waiters(c.workspace);
end $$;

create function is_writer_alive(o outside_change) returns boolean language sql stable
    return exists (select from lease where workspace = (o).workspace and id = -(o).branch and ended is null
                                       and expires > clock_timestamp());

create function is_under_way(c caller, o outside_change) returns boolean language sql stable
    return is_writer_alive(o) and exists (
        select from lock where workspace = (c).workspace and inode = turn_inode(c, (o).path) and kind = 'turn'
                           and lease = -(o).branch and not waiting);

create function may_resolve(c caller, o outside_change) returns boolean language sql stable
    return not (c).frozen and access_at(c, (o).path, false) >= level_append() and may_see_rows_of(c, (o).source, (o).agent);

-- [the change, its run, whether it is under way, whether its writer is gone, whether it is too old to reach the bucket still].
create function pending_json(c caller, o outside_change) returns json language sql stable
    return json_build_array(outside_change_json(c, o)::jsonb || jsonb_build_array(0, false, (o).id), -(o).branch,
                            is_under_way(c, o), not is_writer_alive(o), (o).prepared < now() - interval '5 minutes');

create function api_pending_changes(_secret bytea, _path bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(pending_json(c, o) order by id), '[]') from outside_change o
             where workspace = c.workspace and branch < 0 and is_within(path, _path) and may_resolve(c, o));
end $$;

-- Takes `record` ops from the holder of their turns, and refuses what recording them would. Answers [their numbers, []].
-- If earlier changes are pending at those paths it stores nothing, and answers [[], all that their writers left in the
-- bucket at `_bucket`], which keeps the halves of a rename together.
create function api_prepare_changes(_secret bytea, _bucket bytea, _ops jsonb) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    paths bytea[] := array(select bytes_of(op, 'path') from jsonb_array_elements(_ops) op);
    earlier json;
    op jsonb;
    o outside_change;
    numbers bigint[] := '{}';
begin
    if c.frozen then
        perform fail('EINVAL', 'In a branch, a change to a source can only wait for the merge.');
    end if;
    select json_agg(pending_json(c, p) order by id) into earlier from outside_change p
     where workspace = c.workspace and branch < 0 and is_within(path, _bucket) and may_resolve(c, p)
       and branch in (select branch from outside_change x
                       where workspace = c.workspace and branch < 0 and path = any(paths) and may_resolve(c, x))
       and (path = any(paths) and branch = -c.lease or not is_under_way(c, p));
    if earlier is not null then
        return json_build_array('[]'::json, earlier);
    end if;
    for op in select jsonb_array_elements(_ops) loop
        o := with_kept(c, outside_change_in(on_main(c), op), op);
        insert into outside_change (workspace, branch, source, commit, agent, path, before, after, kept_blocks, kept_tail,
                                    prepared, is_append)
        values (o.workspace, -c.lease, o.source, o.commit, o.agent, o.path, o.before, o.after, o.kept_blocks, o.kept_tail,
                now(), o.is_append)
        returning id into o.id;
        numbers := numbers || o.id;
    end loop;
    perform commit_durably();
    return json_build_array(numbers, '[]'::json);
end $$;

-- Drops some of a run's pending changes, and logs others, each a [number, after], as one commit of that run.
-- They have happened, so no pause, lock or narrower view keeps them out.
create function api_settle_changes(_secret bytea, _run bigint, _dropped jsonb, _landed jsonb) returns void
language plpgsql as $$
declare
    c caller := on_main(authenticate_locked(_secret));
    o outside_change;
    item jsonb;
    writer integer;
begin
    c.head := c.head + 1;
    c.op_number := 1;
    for item in select jsonb_array_elements(_dropped || _landed) loop
        select * into o from outside_change
         where workspace = c.workspace and branch = -_run and branch < 0 and id = coalesce(item -> 0, item)::bigint for update;
        continue when not found or not may_resolve(c, o) or _run <> c.lease and is_under_way(c, o);
        if jsonb_typeof(item) = 'number' then
            delete from outside_change where workspace = o.workspace and branch = o.branch and id = o.id;
        else
            o.after := case when o.after is not null then coalesce(decode(item ->> 1, 'base64'), o.after) end;
            perform log_outside_change(c, o), move_to_log(c, o);
            writer := o.agent;
            c.op_number := c.op_number + 2;
        end if;
    end loop;
    if writer is not null then
        update workspace set head = c.head where id = c.workspace;
        -- A negative key leaves the order of the run's own commits alone.
        insert into commit (workspace, number, branch, save, agent, lease, retry_key, first_id, time, message)
        values (c.workspace, c.head, 0, c.head, writer, _run, -c.head, 0, clock_timestamp(),
                'Logged later, as its writer was interrupted');
        perform pg_notify(c.channel || '_commits', c.head::text);
    end if;
end $$;

create function move_to_log(c caller, o outside_change) returns void language sql as $$
    update outside_change set branch = 0, commit = c.head, after = o.after, prepared = null, is_append = null
     where workspace = c.workspace and branch = o.branch and id = o.id
$$;
