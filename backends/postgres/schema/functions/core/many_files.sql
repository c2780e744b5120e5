-- Making many small files in one folder, with one statement for each table.

-- Does the `_count` ops from number `_first` on as `op_make` would, and returns `_count`. If any of them is out of
-- the ordinary or might be refused, it does nothing and returns 0. No later op can name these files.
create function make_files(c caller, _ops jsonb, _first integer, _count integer, _parent bigint) returns integer
language plpgsql as $$
declare
    above bytea := visible_folder_path(c, _parent) || '/'::bytea;
    folder version;
    names bytea[];
    versions version[];
    are_ordinary boolean;
begin
    if c.branch <> 0 or c.holds_exist or _count not between 1 and jsonb_array_length(_ops) - _first then
        return 0;
    end if;
    select * into folder from live_version(c, _parent);
    select array_agg(name order by n),
           array_agg(row(c.workspace, 0, c.id + n, c.head, null, c.id + n, c.save, mode & 65535, 1, coalesce(uid & 4294967295, 0),
                         case folder.mode & 1024 when 0 then coalesce(gid & 4294967295, 0) else folder.gid end, 0, size,
                         coalesce(atime, c.time), coalesce(mtime, c.time), c.time, c.id + n, c.head, false, null, null,
                         false, false, null, false)::version),
           count(distinct name) = _count and bool_and(coalesce(
               op ->> 'do' = 'make' and op -> 'parent' = _ops -> _first -> 'parent' and is_file(mode)
               and not op ?| '{rdev,target,xattrs,succeeds,like,scratch}'
               and (edit -> 'keep', edit -> 'append', edit -> 'database') = ('0', 'false', 'false')
               and size >= 0 and jsonb_array_length(edit -> 'extents') = least(size, 1)
               and length(name) <= least(255, 4096 - length(above))
               and position('\x00' in name) = 0 and encode(name, 'escape') !~ '/|^(\.|\.\.|\.vfs)?$|-(journal|wal|shm)$'
               and (c.rules is null or access_at(c, above || name, false) = level_write())
               and not exists (select from entry e where e.parent = _parent and e.workspace = c.workspace and e.branch = 0
                                                     and e.name = given.name and e.died is null offset 0), false))
      into names, versions, are_ordinary
      from (select n, op, op -> 'edit' as edit, bytes_of(op, 'name') as name, (op ->> 'mode')::integer as mode,
                   (op ->> 'uid')::bigint as uid, (op ->> 'gid')::bigint as gid, (op ->> 'atime')::bigint as atime,
                   (op ->> 'mtime')::bigint as mtime, (op #>> '{edit,size}')::bigint as size
              from (select n, _ops -> _first + n as op from generate_series(0, _count - 1) n offset 0) one offset 0) given;
    if not are_ordinary then
        return 0;
    end if;
    perform touch_folder(c, _parent);
    insert into entry (workspace, branch, inode, born, parent, name)
    select c.workspace, 0, c.id + n - 1, c.head, _parent, name from unnest(names) with ordinality given (name, n);
    insert into version select * from unnest(versions);
    insert into change (workspace, commit, step, part, kind, path, parent, inode, document, is_folder, quiet, branch)
    select c.workspace, c.head, c.op_number + 2 * (n - 1), 0, 'create', above || name, _parent, c.id + n - 1, c.id + n - 1, false,
           is_quiet(above || name), 0
      from unnest(names) with ordinality given (name, n);
    with added as (
        insert into extent (workspace, content, start, length, born, data)
        select c.workspace, inode, 0, size, c.head,
               decode(_ops #>> array[(_first + inode - c.id)::text, 'edit', 'extents', '0', '2'], 'base64')
          from unnest(versions) where size > 0
        returning length, data)
    select bool_and(length(data) is not distinct from length) into are_ordinary from added;
    if not are_ordinary then
        perform fail('EINVAL', 'The extents of an edit must be in order and inside the file.');
    end if;
    return _count;
end $$;
