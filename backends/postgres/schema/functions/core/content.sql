-- Reading and changing the extents of a content.

-- Live extents do not overlap, so only the last one that starts at or before `_start` can reach it.
create function live_extents(c caller, _content bigint, _start bigint, _stop bigint) returns setof extent
language sql stable as $$
    select * from extent
     where workspace = c.workspace and content = _content and died is null
       and start < _stop and start + length > _start
       and start >= coalesce((select start from extent
                               where workspace = c.workspace and content = _content and died is null
                                 and start <= _start order by start desc limit 1), 0)
$$;

create function extents_of(c caller, v version, _start bigint, _stop bigint) returns setof extent
language sql stable as $$
    select * from live_extents(c, v.content, _start, _stop) where born <= v.written
    union all
    select * from extent
     where workspace = c.workspace and content = v.content and died > v.written
       and born <= v.written and start < _stop and start + length > _start
$$;

create function extents_json(c caller, v version, _start bigint, _stop bigint) returns json
language plpgsql stable as $$
begin
    return (
        select coalesce(json_agg(json_build_array(
                   x.start, x.length, b64(x.data),
                   (select json_build_array(b.id, b.size, b.checksum) from block b
                     where b.workspace = c.workspace and b.id = x.block),
                   coalesce(x.skip, 0))), '[]')
          from extents_of(c, v, _start, _stop) x);
end $$;

create function require_remembered(v version) returns void language plpgsql stable as $$
begin
    if v.forgotten then
        perform fail('ENODATA', 'This version''s content has been removed by gc or purge. Use another version.');
    end if;
end $$;

create function api_read(_secret bytea, _inode bigint, _version bigint, _start bigint, _stop bigint)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    v version := require_git_readable(c, readable_version(c, _inode, _version));
begin
    perform require_remembered(v);
    return extents_json(c, v, _start, _stop);
end $$;

create function api_intend_block(_secret bytea, _id uuid, _size integer, _checksum text) returns void
language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    if c.rules is not null and not may_add_beneath(c, '') then
        perform refuse_write(c, '', level_read());
    end if;
    insert into block (workspace, id, lease, size, checksum)
    values (c.workspace, _id, c.lease, _size, _checksum) on conflict do nothing;
end $$;

-- Gives up blocks that this lease uploaded and can no longer name, so that gc need not wait for its end. One that a
-- commit has named is left alone, and a commit that is still on its way either comes first or fails.
create function api_abandon_blocks(_secret bytea, _ids jsonb) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    update block set doomed = true
     where workspace = c.workspace and lease = c.lease and not used
       and id = any(array(select jsonb_array_elements_text(_ids)::uuid));
end $$;

create function retire_extent(c caller, x extent) returns void language plpgsql as $$
begin
    if x.born = c.head then
        delete from extent
         where workspace = c.workspace and content = x.content and start = x.start and died is null;
    else
        update extent set died = c.head
         where workspace = c.workspace and content = x.content and start = x.start and died is null;
    end if;
end $$;

-- Empties a range, keeping the parts of extents that reach outside it.
create function punch_hole(c caller, _content bigint, _start bigint, _stop bigint) returns void
language plpgsql as $$
declare
    x extent;
begin
    for x in select * from live_extents(c, _content, _start, _stop) loop
        perform retire_extent(c, x);
        insert into extent (workspace, content, start, length, born, block, skip, data)
        select c.workspace, _content, x.start + cut, rest, c.head, x.block, x.skip + cut,
               substring(x.data from cut::integer + 1 for rest::integer)
          from (values (0, _start - x.start), (_stop - x.start, x.start + x.length - _stop)) part (cut, rest)
         where rest > 0;
    end loop;
end $$;

-- Joins the many small extents that appends leave, so that reading a log is not a row per line.
create function compact_extents(c caller, _content bigint, _start bigint, _stop bigint) returns void
language plpgsql as $$
declare
    run record;
begin
    select min(start) as start, string_agg(data, '' order by start) as data, count(*) as parts into run
      from live_extents(c, _content, _start, _stop) where start >= _start;
    if run.parts > 8 and length(run.data) = _stop - run.start then
        perform punch_hole(c, _content, run.start, _stop);
        insert into extent (workspace, content, start, length, born, data)
        values (c.workspace, _content, run.start, length(run.data), c.head, run.data);
    end if;
end $$;

create function only_adds(v version, _edit jsonb) returns boolean language sql stable
    return coalesce((_edit ->> 'keep')::bigint, (v).size) >= (v).size
       and ((_edit ->> 'append')::boolean or not exists (
            select from jsonb_array_elements(_edit -> 'extents') x where (x ->> 0)::bigint < (v).size));

create function borrow_content(v version, _source version) returns version language plpgsql stable as $$
begin
    if not is_file(_source.mode) then
        perform fail('EINVAL', 'Only a regular file has content.');
    end if;
    perform require_remembered(_source);
    v.content := _source.content;
    v.written := _source.written;
    v.size := _source.size;
    v.quiet := _source.quiet;
    v.legacy_text := _source.legacy_text;
    v.borrowed := true;
    v.forgotten := false;
    return v;
end $$;

-- Blocks are shared, and only the rows are copied.
create function own_content(c caller, v version) returns version language plpgsql as $$
begin
    perform require_remembered(v);
    insert into extent (workspace, content, start, length, born, block, skip, data)
    select workspace, c.id, start, length, c.head, block, skip, data from extents_of(c, v, 0, v.size);
    v.content := c.id;
    return v;
end $$;

-- An edit keeps the first `keep` bytes (all, if null), lays its extents over them, and makes the file at
-- least `size` long. In an append, positions count from the end of the file.
create function write_content(c caller, v version, _edit jsonb) returns version language plpgsql as $$
declare
    window_size constant integer := 32768;
    keep bigint := (_edit ->> 'keep')::bigint;
    shift bigint := 0;
    size bigint := (_edit ->> 'size')::bigint;
    reached bigint := 0;
    x extent;
    extents jsonb := _edit -> 'extents';
    item jsonb;
begin
    if v.borrowed and keep is distinct from 0 then
        v := own_content(c, v);
    end if;
    if keep = 0 then
        if v.written = c.head and v.size > 0 and not v.borrowed then
            -- An earlier op of this commit wrote them, so no version will ever have had them.
            delete from extent where workspace = c.workspace and content = v.content and died is null and born = c.head;
        end if;
        v.content := c.id;
        v.size := 0;
    elsif keep < v.size then
        perform punch_hole(c, v.content, greatest(keep, 0), v.size);
        v.size := greatest(keep, 0);
    end if;
    if (_edit ->> 'append')::boolean then
        shift := v.size;
        if (shift + size) / window_size > shift / window_size then
            perform compact_extents(c, v.content, shift / window_size * window_size, shift);
        end if;
    end if;
    if shift + size > 1::bigint << 40 then
        perform fail('EFBIG', 'A file can hold at most 1 TiB. Split it.');
    end if;
    for i in 0 .. jsonb_array_length(extents) - 1 loop
        item := extents -> i;
        x := row(c.workspace, v.content, shift + (item ->> 0)::bigint, (item ->> 1)::integer, c.head, null,
                 (item -> 3 ->> 0)::uuid, case when item ->> 3 is not null then (item ->> 4)::integer end,
                 decode(item ->> 2, 'base64'));
        if (x.start >= shift + reached and x.length > 0 and x.start + x.length <= shift + size
            and case when x.block is null then length(x.data) = x.length else x.data is null end) is not true
        then
            perform fail('EINVAL', 'The extents of an edit must be in order and inside the file.');
        end if;
        -- Naming another lease's block would be a way to read it.
        if x.block is not null then
            update block b set used = true
             where b.workspace = c.workspace and b.id = x.block and b.lease = c.lease and not b.doomed
               and x.skip between 0 and b.size - x.length;
            if not found then
                perform fail('EINVAL', 'An edit may name only blocks that its own lease uploaded, and that gc '
                                       'has not removed since. Write the file again.');
            end if;
        end if;
        if x.start < v.size then
            perform punch_hole(c, v.content, x.start, x.start + x.length);
        end if;
        insert into extent values (x.*);
        reached := x.start + x.length - shift;
        if v.legacy_text then
            v.legacy_text := coalesce(encode(x.data, 'hex') ~ '^([0-7].)*$', false);
        end if;
    end loop;
    v.size := greatest(v.size, shift + size);
    v.written := c.head;
    -- Appending ASCII, as checked above, does not change a file's encoding.
    v.legacy_text := v.legacy_text and shift > 0 and v.size <= 1 << 20;
    v.borrowed := false;
    v.forgotten := false;
    v.quiet := coalesce((_edit ->> 'database')::boolean, v.quiet);
    return v;
end $$;
