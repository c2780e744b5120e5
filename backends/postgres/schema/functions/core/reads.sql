-- What a mount reads: stats, lookups, listings and opens. Each reply starts with the invalidations, which say what has
-- changed in the caller's view since its cursor.

create function encoding_json(c caller) returns json language sql stable
    return (select json_build_array(encoding) from workspace where id = (c).workspace);

-- Tells the mount to trust nothing that it has cached.
create function invalidate_all(c caller) returns json language sql stable
    return json_build_array((c).head, (c).view_number, true, '[]'::json, '[]'::json, '[]'::json, '[]'::json, encoding_json(c));

-- Proposals may cover what main has changed, so under them a name is looked up afresh.
create function entry_json(c caller, _parent bigint, _path bytea, _inode bigint) returns json
language plpgsql stable as $$
declare
    v version;
begin
    if c.branch <> 0 and not c.frozen then
        v := child(c, _parent, name_in(_path));
        _inode := case when can_see(c, v) then v.inode end;
    end if;
    return json_build_array(_parent, b64(name_in(_path)), _inode);
end $$;

-- The past of a document is hidden once main has moved it out of sight, and shown once it is back.
create function changes_visibility(c caller, ch change) returns boolean language sql stable
    return (ch).kind = 'rename' and (c).rules is not null and case
        when (ch).is_folder then access_signature(c, (ch).path) <> access_signature(c, (ch).old_path)
        else in_view(c, (ch).path, false) <> in_view(c, (ch).old_path, false) end;

-- `entries` are [parent, name, inode or null] in the order they happened; `stats` are present states.
-- A client that is several commits behind gets only the last one's. The other inodes are named as outdated,
-- since it will never look at most of them.
create function invalidations_since(c caller, _cursor bigint, _view integer) returns json language plpgsql stable as $$
declare
    changes change[];
    is_behind boolean := _cursor < c.head - 3;
    ch change;
    entries json[];
    inodes bigint[];
    touched bigint;
    told bigint[];
    v version;
    stats json[];
    hidden bigint[];
    outdated bigint[];
    has_git boolean;
    obstacle text;
begin
    if (_view = c.view_number and _cursor between c.since and c.head) is not true then
        return invalidate_all(c);
    end if;
    changes := array(select x from change x
                      where workspace = c.workspace and commit > _cursor and (branch = 0 or branch = c.branch) and document > 0
                      order by commit, step, part limit 1001);
    if cardinality(changes) > 1000 then
        return invalidate_all(c);
    end if;
    has_git := case when c.rules is not null then may_have_git(c) end;
    foreach ch in array changes loop
        if is_behind and ch.commit = c.head then
            is_behind := false;
            outdated := array_remove(inodes, null);
            inodes := null;
        end if;
        if has_git and ch.kind in ('create', 'rename', 'remove') and not (c.frozen and ch.branch = 0) then
            obstacle := (select max(reason) from (select distinct unnest(array[ch.parent, ch.old_parent])) changed (folder),
                                                 git_names_obstacle(c, folder, array[ch.commit]) where folder is not null);
            if obstacle = 'unscanned' or obstacle = 'closed' and ch.kind = 'rename' and ch.old_parent <> ch.parent then
                return invalidate_all(c);
            end if;
            continue when obstacle = 'closed';
        end if;
        if ch.kind = 'rename' then
            if (ch.is_folder or c.frozen and ch.branch = 0) and changes_visibility(c, ch) then
                return invalidate_all(c);
            elsif not (c.frozen and ch.branch = 0) and in_view(c, ch.old_path, ch.is_folder) then
                -- In an exchange, the other row has already given the old name its new inode.
                if ch.part = 0 then
                    entries := entries || entry_json(c, ch.old_parent, ch.old_path, null);
                end if;
                inodes := inodes || array[ch.inode, ch.old_parent];
            end if;
        end if;
        continue when c.frozen and ch.branch = 0 or c.rules is not null and not in_view(c, ch.path, ch.is_folder);
        if ch.kind in ('create', 'rename', 'remove') then
            entries := entries || entry_json(c, ch.parent, ch.path, case when ch.kind <> 'remove' then ch.inode end);
            inodes := inodes || array[ch.inode, ch.parent, ch.replaced];
        else
            inodes := inodes || ch.inode;
        end if;
    end loop;
    foreach touched in array coalesce(inodes, '{}') loop
        continue when touched is null or touched = any(told);
        told := told || touched;
        if is_live(c) then
            select * into v from live_version(c, touched);
        else
            select * into v from newest_version(c, touched);
        end if;
        if found and c.rules is null or can_see(c, v) then
            stats := stats || stat_json(v);
        else
            hidden := hidden || touched;
        end if;
    end loop;
    return json_build_array(c.head, c.view_number, false, coalesce(entries, '{}'), coalesce(stats, '{}'),
                            coalesce(hidden, '{}'), coalesce(outdated, '{}'));
end $$;

create function invalidations(c caller, _cursor bigint, _view integer) returns json language sql stable
    return case when _cursor = (c).head and _view = (c).view_number then json_build_array(_cursor, _view, false)
                else invalidations_since(c, _cursor, _view) end;

-- Every open asks, and mostly there is none. On the live tree, that answer needs less than `authenticate` reads.
create function api_news(_secret bytea, _cursor bigint, _view integer) returns json
language plpgsql stable as $$
declare
    c caller;
begin
    perform from lease l
      where l.hash = sha256(_secret) and l.ended is null and l.token_expires > clock_timestamp()
        and _cursor = (select head from workspace where id = l.workspace)
        and _view = (select view_number from agent where workspace = l.workspace and id = l.agent);
    if found then
        return format('[[%s,%s,false],null]', _cursor, _view);
    end if;
    c := authenticate(_secret);
    return json_build_array(invalidations(c, _cursor, _view), null);
end $$;

create function api_stat(_secret bytea, _cursor bigint, _view integer, _inode bigint) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version;
begin
    select * into v from newest_version(c, _inode);
    return json_build_array(invalidations(c, _cursor, _view), case when can_see(c, v) then stat_json(v) end);
end $$;

create function api_lookup(_secret bytea, _cursor bigint, _view integer, _folder bigint, _name bytea)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version := child(c, _folder, _name);
    visible boolean := v.inode is not null;
begin
    if visible and c.rules is not null then
        visible := can_see_at(c, v, folder_path(c, _folder, c.head) || '/'::bytea || _name)
                   and shows_git_names(c, _folder, array[v.born]);
    end if;
    return json_build_array(invalidations(c, _cursor, _view), case when visible then stat_json(v) end);
end $$;

create type dir_entry as (name bytea, v version);

-- What it costs to prefetch a file's bytes with a listing; null for one that never is. It must agree with
-- vfs/core/session/prefetch.py.
create function prefetch_cost(v version) returns bigint language sql immutable
    return case when is_file((v).mode) and (v).size between 1 and 65536 and not (v).forgotten then (v).size + 4096 end;

-- The first `_limit` visible entries after a name.
create function page_of(c caller, _folder bigint, _after bytea, _limit integer) returns dir_entry[]
language plpgsql stable as $$
declare
    path bytea;
    uniform boolean := c.rules is null;
    page dir_entry[];
begin
    if not uniform then
        path := folder_path(c, _folder, c.head);
        uniform := is_seen_whole(c, path);
    end if;
    if not is_live(c) then
        page := array(select (e.name, v)::dir_entry from entries_in(c, _folder) e, newest_version(c, e.inode) v
                       where e.name > _after and (uniform or can_see_at(c, v, path || '/'::bytea || e.name))
                       order by e.name limit _limit);
    else
        page := array(select (e.name, v)::dir_entry from entry e, live_version(c, e.inode) v
                       where e.parent = _folder and e.workspace = c.workspace and e.branch = 0
                         and e.name > _after and e.died is null
                         and (uniform or in_view(c, path || '/'::bytea || e.name, is_folder(v.mode)))
                       order by e.name limit _limit);
    end if;
    if c.rules is null then
        return page;
    end if;
    return case when shows_git_names(c, _folder, array(select (v).born from unnest(page))) then page else '{}' end;
end $$;

-- Each entry is [name, stat, extents]. Only the first small files have extents, up to a total cost of `_budget`.
create function page_json(c caller, _folder bigint, _page dir_entry[], _budget bigint) returns json language plpgsql stable as $$
declare
    may_withhold boolean := _budget > 0 and c.rules is not null and may_be_in_git_dir(c, _folder);
begin
    return (
        select coalesce(json_agg(json_build_array(
                   b64(name), stat_json(v),
                   case when is_prefetched and not (may_withhold and is_withheld_by_git(c, v))
                        then extents_json(c, v, 0, (v).size) end)), '[]')
          from (select name, v,
                       prefetch_cost(v) > 0 and sum(prefetch_cost(v)) over (rows unbounded preceding) <= _budget as is_prefetched
                  from unnest(_page)) weighed);
end $$;

create function api_list(_secret bytea, _cursor bigint, _view integer, _folder bigint, _after bytea, _limit integer,
                         _bring integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return json_build_array(invalidations(c, _cursor, _view), page_json(c, _folder, page_of(c, _folder, _after, _limit), _bring));
end $$;

-- The first page of the first folder, and then the whole of each next one while `_limit` and `_bring` last.
create function api_list_many(_secret bytea, _cursor bigint, _view integer, _folders jsonb, _limit integer,
                              _bring integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    credit bigint := _bring;
    page dir_entry[];
    weight bigint := 0;
    pages json[];
begin
    for i in 0 .. least(jsonb_array_length(_folders), 100) - 1 loop
        -- A guess is not worth waiting for a scan.
        exit when i > 0 and c.rules is not null and may_be_in_git_dir(c, (_folders ->> i)::bigint);
        page := page_of(c, (_folders ->> i)::bigint, '', _limit);
        if _bring > 0 then
            weight := (select coalesce(sum(prefetch_cost(v)), 0) from unnest(page));
        end if;
        exit when i > 0 and (cardinality(page) = _limit or weight > credit);
        pages := pages || page_json(c, (_folders ->> i)::bigint, page, credit);
        _limit := _limit - cardinality(page);
        credit := credit - weight;
    end loop;
    return json_build_array(invalidations(c, _cursor, _view), coalesce(pages, '{}'));
end $$;

-- Refuses at open what would be refused at close, and brings the first `_bytes` bytes along.
-- The reply is [stat, extents, the context for a save as `_name` in `_folder`, the two limits of `after_open`],
-- or null if the file is out of sight.
create function api_open(_secret bytea, _cursor bigint, _view integer, _inode bigint, _needed integer, _bytes integer,
                         _folder bigint default null, _name bytea default null)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version;
    writer caller;
    limits json[];
begin
    if is_live(c) then
        select * into v from live_version(c, _inode);
    else
        select * into v from newest_version(c, _inode);
    end if;
    if not can_see(c, v) then
        return json_build_array(invalidations(c, _cursor, _view), null);
    end if;
    if c.rules is not null then
        perform refuse_git(c, repository, path, reason) from git_obstacle(c, v)
          where reason = 'closed' or _needed = level_read() or _bytes > 0;
    end if;
    if _needed > level_read() then
        if c.frozen or c.paused then
            perform require_changeable(c);
        end if;
        if not c.frozen and (v.source is not null or c.branch <> 0) then
            writer := before_open(c, v);
        end if;
        if v.died is null and (c.rules is not null or c.holds_exist) then
            perform require_writable(coalesce(writer, c), v, case v.size when 0 then level_append() else _needed end);
        end if;
        if c.has_rule_files or c.has_quota then
            limits := after_open(c, v, _needed = level_append());
        end if;
    end if;
    return json_build_array(invalidations(c, _cursor, _view), json_build_array(
        stat_json(v), case when v.size between 1 and _bytes and not v.forgotten then extents_json(c, v, 0, v.size) end,
        case when _name is not null and v.died is null and is_file(v.mode) then save_context(c, _folder, _name, v) end,
        limits[1], limits[2]));
end $$;

create function api_path(_secret bytea, _inode bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version := visible_version(c, _inode, c.head);
begin
    if v.died is not null or not shows_git_names_of(c, v) then
        perform missing();
    end if;
    return to_json(b64(visible_path(c, v)));
end $$;
