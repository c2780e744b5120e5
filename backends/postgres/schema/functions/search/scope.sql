-- What a caller can find: the indexed files in its tree and view, and those that the index lacks.

create type scope as (
    path bytea,
    ignored text,
    -- Which commits may have written a file; null for any.
    commits selection,
    -- Of sources: the tables and buckets in which the view alone decides, and the rows that row security shows.
    parts bytea[],
    rows jsonb,
    -- The tables in which the view may hide columns. Their words are searched, but not counted.
    veiled bytea[]
);

create function scope_in(c caller, x search_index, _given jsonb) returns scope language sql stable
    return row(bytes_of(_given, 'path'), (x).ignored_pattern,
               case when _given -> 'commits' <> '{}' then selection_in(c, _given -> 'commits') end,
               paths_in(_given -> 'parts'), _given -> 'rows', paths_in(_given -> 'veiled'))::scope;

create function is_counted(c caller, sc scope, _file bigint) returns boolean language sql stable
    return (sc).veiled = '{}'
        or not exists (select from indexed where workspace = (c).workspace and id = _file and part = any((sc).veiled));

-- A word that no counted passage has may still be in one that is not.
create function counts_to_choose_by(sc scope, _counts bigint[]) returns bigint[] language sql immutable
    return array(select greatest(count, sign(cardinality((sc).veiled))::bigint) from unnest(_counts) count);

create function is_written_in(c caller, s selection, _written bigint) returns boolean language sql stable
    return (s).after is null or _written > (s).after and _written <= (s).until and ((s).agents is null or coalesce((
        select is_selected(s, k) from commit k where workspace = (c).workspace and number = _written), false));

create function shows_item(c caller, sc scope, i indexed) returns boolean language sql stable
    return ((i).part = any((sc).parts) or (sc).rows ? b64((i).path)) and is_within((i).path, (sc).path)
       and not is_ignored((i).path, false, (sc).ignored) and in_view(c, (i).path, false);

-- Where the caller finds what was indexed, or null.
create function found_at(c caller, sc scope, _file bigint) returns bytea language plpgsql stable as $$
declare
    i indexed;
begin
    select * into i from indexed where workspace = c.workspace and id = _file;
    if not found or (sc.commits).after is not null and not is_written_in(c, sc.commits, i.written) then
        return null;
    elsif i.source is not null then
        return case when shows_item(c, sc, i) then i.path end;
    end if;
    return (select path from file_of(c, i.inode, sc.path, sc.ignored)
             where content = i.content and written = i.written limit 1);
end $$;

-- Every indexed file, row and object that the caller finds.
create function all_found(c caller, sc scope) returns setof bigint language plpgsql stable as $$
begin
    if (sc.commits).after is not null then
        return query select id from (select id from indexed where workspace = c.workspace
                                        and is_written_in(c, sc.commits, written) offset 0) i
                      where found_at(c, sc, id) is not null;
        return;
    end if;
    return query
    select distinct i.id from files_under(c, sc.path, sc.ignored) f,
           lateral (select id from indexed where inode = f.inode and content = f.content and written = f.written
                                             and workspace + 0 = c.workspace offset 0) i;
    if sc.parts <> '{}' or sc.rows <> '{}' then
        return query select id from indexed i
                      where source in (select id from source where workspace = c.workspace and removed is null)
                        and workspace + 0 = c.workspace and shows_item(c, sc, i);
    end if;
end $$;

-- Whether the caller finds so few passages that reading them all is the better way. It goes by 64 of them.
create function finds_few(c caller, sc scope, x search_index) returns boolean language plpgsql stable as $$
declare
    low bigint := (select min(id) from passage where workspace = c.workspace);
    high bigint := (select max(id) from passage where workspace = c.workspace);
    seen integer := 0;
begin
    for n in 0 .. case when x.passages > few_passages(x) then 63 else -1 end loop
        -- Steps of the golden ratio are spread evenly, however few of them are taken.
        if found_at(c, sc, (select file from passage where workspace = c.workspace
                               and id >= low + (high - low) * (n * 618034 % 1000000) / 1000000 order by id limit 1)) is not null then
            seen := seen + 1;
        end if;
        if seen >= 8 then
            return false;
        end if;
    end loop;
    return true;
end $$;

-- The inodes of the caller's tree whose bytes or name the index may not have, the latest first.
create function recent_inodes(c caller, x search_index, _with_quiet boolean) returns setof bigint
language sql stable as $$
    select inode from (
        select inode, the_present() as commit from drafted where workspace = c.workspace and branch = c.branch
        union all
        select inode, commit from unindexed where workspace = c.workspace
        union all
        select unnest(case when not is_folder then array[inode, case when c.frozen then replaced end]
                           when changes_ignoring(x, ch) then array(select inodes_in(c, inode)) end), commit
          from change ch
         where workspace = c.workspace and commit > least(x.followed, c.fork_point) and branch = 0 and document > 0
           and (_with_quiet or c.frozen or not quiet)) recent
     where inode is not null group by inode order by max(commit) desc, inode desc
$$;

create function writer_json(c caller, _written bigint) returns json language sql stable
    return (select json_build_array(number, agent_name(c, agent), time) from commit
             where workspace = (c).workspace and number = _written);

-- What the client must read for itself: [files as [file, label, writer], whether there are more than these].
create function unindexed_json(c caller, sc scope, x search_index) returns json language plpgsql stable as $$
declare
    deadline timestamptz := clock_timestamp() + interval '3 s';
    recent bigint;
    f stored_file;
    own bytea;
    items json[] := '{}';
begin
    for recent in select * from recent_inodes(c, x, false) loop
        if cardinality(items) >= 5000 or clock_timestamp() > deadline then
            return json_build_array(items, true);
        end if;
        select * into f from file_of(c, recent, sc.path, sc.ignored) limit 1;
        own := case when found then label_of(f, sc.ignored) end;
        if own is not null and is_written_in(c, sc.commits, f.written) and not exists (
            select from indexed where inode = recent and content = f.content and written = f.written
                                  and workspace + 0 = c.workspace and label = own)
        then
            items := items || json_build_array(file_json(f), b64(own), writer_json(c, f.written));
        end if;
    end loop;
    return json_build_array(items, false);
end $$;

-- The same for sources: the paths that were written through the workspace since each was read, as [path, writer].
create function unindexed_items_json(c caller, sc scope) returns json language sql stable
    return (select coalesce(json_agg(json_build_array(b64(path), writer_json(c, commit))), '[]') from (
        select ch.path, max(ch.commit) as commit from source s, change ch
         where s.workspace = (c).workspace and s.removed is null and s.settings ? 'indexed'
           and ch.document = -s.id and ch.workspace = (c).workspace and ch.commit > s.indexed_until and ch.branch = 0
           and ch.kind <> 'remove' and is_within(ch.path, (sc).path) and in_view(c, ch.path, false)
           and not is_ignored(ch.path, false, (sc).ignored) and is_written_in(c, (sc).commits, ch.commit)
           and ((sc).rows ? b64(ch.path) or exists (select from unnest((sc).parts) part where is_within(ch.path, part)))
         group by ch.path order by 2 desc limit 200) recent);

-- Those under a path with one of the names or, in any letter case, the suffix. With neither, all.
create function api_files(_secret bytea, _path bytea, _names jsonb, _suffix bytea, _ignoring boolean) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    names bytea[] := paths_in(_names);
    suffix text := lower(encode(_suffix, 'escape'));
begin
    return (select coalesce(json_agg(file_json(f) order by f.path), '[]')
              from files_under(c, _path, (select ignored_pattern from search_index where workspace = c.workspace and _ignoring)) f
             where name_in(f.path) = any(names)
                or (suffix <> '' or names = '{}') and lower(right(encode(f.path, 'escape'), length(suffix))) = suffix);
end $$;
