-- What the writer of a version had read, and what has become of that.

-- The commit in which an agent wrote a version's bytes. Those that a merge made were written in a branch before.
create function writing_commit(c caller, v version) returns commit language plpgsql stable as $$
declare
    k commit;
    earlier bigint;
begin
    select * into k from commit where workspace = c.workspace and number = v.written;
    if k.landed_by is not null or k.request is not null or k.writers is not null then
        select max(commit) into earlier from change
         where document = v.document and workspace = c.workspace and commit < v.written and branch <> 0;
        select * into k from commit where workspace = c.workspace and number = coalesce(earlier, v.written);
    end if;
    return k;
end $$;

-- [path, the commit that was read, state, the commit that changed it, its agent], or null if it is out of sight. What
-- a lease has itself written before commit `k`, it knows as if it had read it.
create function stored_reading(c caller, _read version, k commit) returns json language plpgsql stable as $$
declare
    now version := current_version(c, _read.document);
    path bytea;
    state text;
    changed bigint;
begin
    _read := coalesce((
        select own from change ch, version_born(c, ch.inode, ch.commit) own
         where ch.document = _read.document and ch.workspace = c.workspace and ch.commit > _read.born and ch.commit <= k.number
           and ch.kind <> 'remove' and not ch.aside
           and exists (select from commit where workspace = c.workspace and number = own.written and lease = k.lease)
         order by ch.commit desc limit 1), _read);
    perform readable_version(c, _read.inode, _read.born);
    path := case when now.inode is not null then visible_path(c, now) end;
    if path is null or not can_see(c, now) then
        return null;
    elsif now.died is not null then
        select 'removed', now.died into state, changed;
    elsif (now.content, now.written) = (_read.content, _read.written) then
        state := 'unchanged';
    else
        select 'changed', coalesce(min(commit), now.written) into state, changed from change
         where document = now.document and workspace = c.workspace and commit >= now.written and not aside
           and in_history(c, branch, commit);
    end if;
    return json_build_array(b64(path), _read.born, state, changed, writer_json(c, changed) -> 1);
exception when sqlstate 'CF002' then
    return null;
end $$;

-- Of a row or an object, only the changes that were made through the workspace are known.
create function outside_reading(c caller, _path bytea, _commit bigint) returns json language sql stable as $$
    select json_build_array(b64(_path), _commit, case when changed is null then 'outside' else 'changed' end,
                            changed, writer_json(c, changed) -> 1, true)
      from (select max(commit) as changed from change
             where substring(path for 512) = substring(_path for 512) and workspace = c.workspace and commit > _commit
               and path = _path and branch = 0 and document < 0) latest
     where in_view(c, _path, false)
$$;

-- For each [inode, commit], the last `_most` other files that its writer's lease had read, the latest first. With
-- `_only_changed`, those among them that have changed and were read within the hour.
create function api_readings(_secret bytea, _versions jsonb, _most integer, _only_changed boolean) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    past caller := on_main(c);
    item jsonb;
    entry jsonb;
    v version;
    k commit;
    read version;
    path bytea;
    seen text[];
    counted integer;
    one json;
    readings json[];
    answers json[] := '{}';
begin
    past.frozen := true;
    for item in select jsonb_array_elements(_versions) loop
        v := readable_version(c, (item ->> 0)::bigint, (item ->> 1)::bigint);
        k := writing_commit(c, v);
        seen := array[v.document::text];
        readings := '{}';
        counted := 0;
        for entry in select e.entry
                       from (select number, reads from commit where lease = k.lease and number <= k.number and reads is not null
                                and (not _only_changed or time > k.time - interval '1 hour')
                              order by number desc limit 2 * _most) earlier,
                            jsonb_array_elements(reads) with ordinality e (entry, place)
                      order by number desc, place desc limit 2000
        loop
            exit when counted >= _most;
            path := case when jsonb_typeof(entry -> 0) = 'string' then decode(entry ->> 0, 'base64') end;
            past.fork_point := (entry ->> 1)::bigint;
            read := case when path is null then version_born(c, (entry ->> 0)::bigint, past.fork_point) else resolve(past, path) end;
            continue when is_folder(read.mode) or read.quiet or coalesce(read.document::text, b64(path)) = any(seen);
            seen := seen || coalesce(read.document::text, b64(path));
            if _only_changed and c.rules is null and c.branch = 0 and not c.frozen and path is null and read.died is null
               and read.branch = 0 then
                counted := counted + 1;
                continue;
            end if;
            one := case when read.inode is not null then stored_reading(c, read, k)
                        when path is not null then outside_reading(c, path, past.fork_point) end;
            continue when one is null;
            counted := counted + 1;
            if not _only_changed or one ->> 3 is not null then
                readings := array_append(readings, one);
            end if;
        end loop;
        answers := array_append(answers, to_json(readings));
    end loop;
    return to_json(answers);
end $$;
