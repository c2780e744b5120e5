-- What a mount reads. Each reply carries the news: what changed in the caller's view since its cursor.

-- Tells the mount to trust nothing that it has cached.
create function reset(c caller) returns json language sql stable
    return json_build_array((c).head, (c).view_number, true);

-- `entries` are [parent, name, inode or null] in the order they happened; `stats` are present states.
-- A client that is several commits behind gets only the last one's. The other inodes are named as outdated,
-- since it will never look at most of them.
create function changes_since(c caller, _cursor bigint) returns json language plpgsql stable as $$
declare
    ch change;
    seen integer := 0;
    previous bigint := 0;
    entries json[] := '{}';
    inodes bigint[] := '{}';
    touched bigint;
    told bigint[] := '{}';
    v version;
    stats json[] := '{}';
    hidden bigint[] := '{}';
    outdated bigint[] := '{}';
begin
    for ch in select * from change
               where workspace = c.workspace and commit > _cursor order by commit, step, part limit 1001
    loop
        seen := seen + 1;
        if ch.commit = c.head and _cursor < c.head - 3 and ch.commit <> previous then
            outdated := inodes;
            inodes := '{}';
        end if;
        previous := ch.commit;
        if seen > 1000 then
            return reset(c);
        elsif ch.kind = 'rename' then
            if ch.is_folder and c.rules is not null and outlook(c, ch.path) <> outlook(c, ch.old_path) then
                return reset(c);
            elsif access_at(c, ch.old_path, ch.is_folder) > 0 then
                -- In an exchange, the other row has already given the old name its new inode.
                if ch.part = 0 then
                    entries := entries || json_build_array(ch.old_parent, b64(name_in(ch.old_path)), null);
                end if;
                inodes := inodes || array[ch.inode, ch.old_parent];
            end if;
        end if;
        if c.rules is null or access_at(c, ch.path, ch.is_folder) > 0 then
            inodes := inodes || ch.inode;
            if ch.kind in ('create', 'rename', 'remove') then
                entries := entries || json_build_array(
                    ch.parent, b64(name_in(ch.path)), case when ch.kind <> 'remove' then ch.inode end);
                inodes := inodes || array[ch.parent, ch.replaced];
            end if;
        end if;
    end loop;
    foreach touched in array inodes loop
        continue when touched is null or touched = any(told);
        told := told || touched;
        select * into v from newest_version(c, touched);
        if can_see(c, v) then
            stats := stats || stat_json(v);
        else
            hidden := hidden || touched;
        end if;
    end loop;
    return json_build_array(c.head, c.view_number, false, entries, stats, hidden,
                            array_remove(outdated, null));
end $$;

create function news(c caller, _cursor bigint, _view integer) returns json language plpgsql stable as $$
begin
    if _cursor = c.head and _view = c.view_number then
        return json_build_array(_cursor, _view, false);
    elsif _view = c.view_number and _cursor between c.since and c.head then
        return changes_since(c, _cursor);
    end if;
    return reset(c);
end $$;

create function api_news(_secret bytea, _cursor bigint, _view integer) returns json
language plpgsql stable as $$
begin
    return json_build_array(news(authenticate(_secret), _cursor, _view), null);
end $$;

create function api_stat(_secret bytea, _cursor bigint, _view integer, _inode bigint) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version;
begin
    select * into v from newest_version(c, _inode);
    return json_build_array(news(c, _cursor, _view), case when can_see(c, v) then stat_json(v) end);
end $$;

create function api_lookup(_secret bytea, _cursor bigint, _view integer, _folder bigint, _name bytea)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version := child(c, _folder, _name);
    visible boolean := v.inode is not null;
begin
    if visible and c.rules is not null then
        visible := access_at(c, folder_path(c, _folder, c.head) || '/'::bytea || _name, is_folder(v.mode)) > 0;
    end if;
    return json_build_array(news(c, _cursor, _view), case when visible then stat_json(v) end);
end $$;

-- The first `_limit` visible entries after a name, as [name, stat].
create function api_list(_secret bytea, _cursor bigint, _view integer, _folder bigint, _after bytea, _limit integer)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    path bytea;
    uniform boolean := c.rules is null;
begin
    if not uniform then
        path := folder_path(c, _folder, c.head);
        uniform := outlook(c, path) in ('{1}', '{2}', '{3}', '{4}');
    end if;
    return json_build_array(news(c, _cursor, _view), (
        select coalesce(json_agg(json_build_array(b64(name), stat_json(v))), '[]')
          from (select e.name, v from entry e, newest_version(c, e.inode) v
                 where e.parent = _folder and e.workspace = c.workspace and e.branch = c.branch
                   and e.name > _after and e.died is null
                   and (uniform or access_at(c, path || '/'::bytea || e.name, is_folder(v.mode)) > 0)
                 order by e.name limit _limit) page));
end $$;

create function require_writable(c caller, v version, _needed integer) returns void
language plpgsql stable as $$
declare
    path bytea;
begin
    if v.inode = 1 then
        perform require_access(c, '', true, _needed);
    end if;
    for path in select n.path from names_of(c, v, c.head) n loop
        if v.nlink > 1 and access_at(c, path, false) = 0 then
            perform fail('EACCES', format('%s: not changed: it has a hard link that %s may not write. '
                'Save a new file and rename it over this one.', shown(visible_path(c, v)), c.name));
        end if;
        perform require_access(c, path, is_folder(v.mode), _needed);
    end loop;
end $$;

-- Refuses at open what would be refused at close, and brings the first `_bytes` bytes along.
-- The answer is [stat, extents], or null if the file is out of sight.
create function api_open(_secret bytea, _cursor bigint, _view integer, _inode bigint, _needed integer, _bytes integer)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version;
begin
    select * into v from newest_version(c, _inode);
    if not can_see(c, v) then
        return json_build_array(news(c, _cursor, _view), null);
    end if;
    if _needed > 1 and v.died is null and (c.rules is not null or c.holds_exist) then
        perform require_writable(c, v, case v.size when 0 then 2 else _needed end);
    end if;
    return json_build_array(news(c, _cursor, _view), json_build_array(
        stat_json(v), case when v.size between 1 and _bytes then extents_json(c, v, 0, v.size) end));
end $$;

create function api_path(_secret bytea, _inode bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version := visible_version(c, _inode, c.head);
begin
    if v.died is not null then
        perform missing();
    end if;
    return to_json(b64(visible_path(c, v)));
end $$;

-- Whether editors need private names in a folder: it holds a file that the caller may write, or would
-- once `_name` is made.
create function api_hosts_scratch(_secret bytea, _folder bigint, _name bytea) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    path bytea := visible_folder_path(c, _folder);
begin
    return to_json(may_add_beneath(c, path) and (
        _name <> '' and access_at(c, path || '/'::bytea || _name, false) = 4
                    and not coalesce(is_folder((child(c, _folder, _name)).mode), false)
        or exists (select from entry e, newest_version(c, e.inode) v
                    where e.parent = _folder and e.workspace = c.workspace and e.branch = c.branch
                      and e.died is null and is_file(v.mode)
                      and access_at(c, path || '/'::bytea || e.name, false) = 4)));
end $$;
