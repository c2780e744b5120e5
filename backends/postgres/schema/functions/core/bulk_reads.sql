-- Many files at once, for search and grep: walking a tree, and reading in bulk.

create type stored_file as (path bytea, inode bigint, born bigint, size bigint, content bigint, written bigint,
                            nlink integer, quiet boolean);

create function has_bytes(v version) returns boolean language sql immutable
    return (v).died is null and is_file((v).mode) and (v).size > 0 and not (v).forgotten;

-- With no pattern, as for grep, nothing is.
create function is_ignored(_path bytea, _is_folder boolean, _pattern text) returns boolean language sql stable
    return _pattern is not null and (subject_of(_path, _is_folder) ~ _pattern or is_quiet(_path));

-- Search indexes a git directory that is not named `.git`, so what is withheld of one is left out.
create function is_listed_by_git(c caller, v version, _path bytea) returns boolean language plpgsql stable as $$
begin
    return case when is_in_git(_path) then shows_git_names_of(c, v) else not is_withheld_by_git(c, v) end;
end $$;

-- The files with any bytes that the caller can see at or under a path. It enters no hidden or ignored folder.
create function files_under(c caller, _path bytea, _ignored text) returns setof stored_file
language plpgsql stable as $$
declare
    -- What matches none of these and holds nothing is out of sight, which spares most of a narrow view's lookups.
    granted text[] := array(select (glob).pattern from unnest(c.rules) where access > level_hide());
    is_sifted boolean := not c.frozen and cardinality(granted) between 1 and 16;
    may_withhold boolean := c.rules is not null and may_have_git(c);
begin
    return query
    with recursive below as (
        select _path as path, v.inode, v.born, v.size, v.content, v.written, v.nlink, v.quiet,
               is_folder(v.mode) as is_folder, is_seen_whole(c, _path) as is_whole,
               may_withhold and may_be_in_git_dir(c, v.inode) as in_git_dir
          from resolve(c, _path) v
         where (is_folder(v.mode) or has_bytes(v)) and can_see_at(c, v, _path)
           and not is_ignored(_path, is_folder(v.mode), _ignored)
        union all
        select e.path, v.inode, v.born, v.size, v.content, v.written, v.nlink, v.quiet, is_folder(v.mode),
               b.is_whole or is_folder(v.mode) and is_seen_whole(c, e.path),
               b.in_git_dir or may_withhold and is_folder(v.mode) and has_had_objects(c, v.inode)
          from below b,
               lateral (select b.path || '/'::bytea || n.name as path, n.inode from entries_in(c, b.inode) n
                         where b.is_whole or not is_sifted or subject_of(b.path || '/'::bytea || n.name, false) ~ any(granted)
                            or (select true from entry where parent = n.inode and died is null limit 1) offset 0) e,
               newest_version(c, e.inode) v
         where b.is_folder and (is_folder(v.mode) or has_bytes(v)) and (b.is_whole or can_see_at(c, v, e.path))
           and not is_ignored(e.path, is_folder(v.mode), _ignored))
    select path, inode, born, size, content, written, nlink, quiet from below b
     where not is_folder and (not in_git_dir or exists (select from newest_version(c, b.inode) v where is_listed_by_git(c, v, path)));
end $$;

-- The same for one inode, under each of its names. A proposal may cover a name that main has made since.
create function file_of(c caller, _inode bigint, _path bytea, _ignored text) returns setof stored_file
language plpgsql stable as $$
declare
    v version;
    path bytea;
begin
    select * into v from newest_version(c, _inode);
    if not found or not has_bytes(v) then
        return;
    end if;
    for path in select n.path from names_of(c, v, c.head) n loop
        if is_within(path, _path) and not is_ignored(path, false, _ignored) and (c.rules is null or can_see_at(c, v, path))
           and (c.branch = 0 or c.frozen or (resolve(c, path)).inode = _inode)
           and is_listed_by_git(c, v, path)
        then
            return next row(path, v.inode, v.born, v.size, v.content, v.written, v.nlink, v.quiet)::stored_file;
        end if;
    end loop;
end $$;

create function file_json(f stored_file) returns json language sql stable
    return json_build_array(b64((f).path), (f).inode, (f).born, (f).size);

-- For each [inode, commit]: [stat, its extents if it has at most `_bytes`], or null if it cannot be read any more.
create function api_contents(_secret bytea, _versions jsonb, _bytes integer) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    item jsonb;
    v version;
    items json[] := '{}';
begin
    for item in select jsonb_array_elements(_versions) loop
        begin
            v := readable_version(c, (item ->> 0)::bigint, (item ->> 1)::bigint);
        exception when sqlstate 'CF002' then
            v := null;
        end;
        items := array_append(items, case when not v.forgotten and not is_withheld_by_git(c, v) then json_build_array(
            stat_json(v), case when v.size <= _bytes then extents_json(c, v, 0, v.size) end) end);
    end loop;
    return to_json(items);
end $$;
