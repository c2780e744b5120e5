-- The ops that a commit is made of: make, update, link and remove. Each runs under the workspace's lock.

create function record_change(c caller, _part integer, _kind text, _parent bigint, _path bytea, v version)
returns void language plpgsql as $$
begin
    insert into change (workspace, commit, step, part, kind, path, parent, inode, document, is_folder, quiet,
                        branch)
    values (c.workspace, c.head, c.op_number, _part, _kind, _path, _parent, v.inode, v.document, is_folder(v.mode),
            v.quiet or is_quiet(_path), c.branch);
end $$;

-- A file that was saved over another has that one's document, in its past too. To a branch that was forked
-- before the rename they are still two, so there it keeps the one that it was made with.
create function document_in_branch(c caller, v version) returns bigint language plpgsql stable as $$
begin
    return (select case when bool_and(aside) then v.inode else v.document end from change
             where document = v.document and workspace = c.workspace and commit = v.born and inode = v.inode);
end $$;

-- Copies an inode of main into the caller's branch, with all its names, before it is changed there.
create function copy_up(c caller, v version) returns version language plpgsql as $$
declare
    base bigint := least(c.fork_point, c.head);
begin
    if not can_see(c, v) then
        perform missing();
    elsif not c.frozen and exists (
        select from change where document = v.document and workspace = c.workspace and branch = c.branch
                             and in_overlay(c, inode)
    ) then
        -- A request has one change for a document, and main may have given this one a new inode and name.
        perform refuse('EBUSY', visible_path(c, v),
                       'your waiting request changes this file under an earlier name. Withdraw that, or wait for the decision.');
    end if;
    insert into drafted values (c.workspace, c.branch, v.inode, least(c.fork_point, c.head - 1), c.request, '{}');
    insert into entry (workspace, branch, inode, born, parent, name)
    select workspace, c.branch, inode, born, parent, name from entry
     where workspace = c.workspace and inode = v.inode and branch = 0 and born <= base
       and (died is null or died > base)
     order by born desc limit v.nlink
    on conflict do nothing;
    v.document := document_in_branch(c, v);
    v.branch := c.branch;
    v.borrowed := true;
    insert into version values (v.*);
    return v;
end $$;

create function changeable(c caller, v version) returns version language sql
    return case when (v).branch <> (c).branch then copy_up(c, v) else v end;

-- Ends the version that `v` was read from, and makes `v` the next unless it has no name left.
create function supersede(c caller, v version) returns void language plpgsql as $$
begin
    if v.source is not null then
        perform check_inode(c, v);
    end if;
    if v.born = c.head then
        delete from version where workspace = c.workspace and branch = c.branch and inode = v.inode and born = v.born;
    else
        update version set died = c.head
         where workspace = c.workspace and branch = c.branch and inode = v.inode and born = v.born;
    end if;
    if v.nlink > 0 then
        v.born := c.head;
        v.save := c.save;
        v.ctime := c.time;
        insert into version values (v.*);
    end if;
end $$;

-- A folder that this commit made keeps the mtime that it was given. A proposal leaves main's folders alone.
create function touch_folder(c caller, _folder bigint) returns version language plpgsql as $$
declare
    v version;
begin
    -- The usual case takes one statement.
    update version set mtime = case born when c.head then mtime else c.time end, ctime = c.time
     where workspace = c.workspace and branch = c.branch and inode = _folder and died is null
       and born = (select born from version where workspace = c.workspace and branch = c.branch and inode = _folder
                    order by born desc limit 1)
       and is_folder(mode) and source is null and ctime <> c.time
    returning * into v;
    if found then
        return v;
    end if;
    select * into v from newest_version(c, _folder);
    if not found or v.died is not null or not is_folder(v.mode) then
        perform missing();
    elsif v.source is not null then
        perform check_inode(c, v);
    elsif v.branch <> c.branch and c.frozen then
        perform copy_up(c, v);
        return touch_folder(c, _folder);
    end if;
    return v;
end $$;

create function new_path(c caller, _parent bigint, _name bytea) returns bytea language plpgsql stable as $$
declare
    path bytea := visible_folder_path(c, _parent) || '/'::bytea || _name;
begin
    if length(_name) > 255 or length(path) > 4096 then
        perform fail('ENAMETOOLONG', 'A name has at most 255 bytes and a path 4,096. Use a shorter one.');
    elsif _name in ('', '.', '..') or position('/' in _name) > 0 or position('\x00' in _name) > 0 then
        perform fail('EINVAL', 'A name cannot be empty, be . or .., or hold / or NUL.');
    elsif path = '/.vfs' then
        perform fail('EEXIST', '/.vfs is the control folder. Use another name.');
    end if;
    return path;
end $$;

create function refuse_taken(c caller, _parent bigint, _name bytea, _path bytea) returns void
language plpgsql stable as $$
begin
    if not can_see_at(c, child(c, _parent, _name), _path) then
        perform refuse_write(c, _path, level_hide());
    end if;
    perform fail('EEXIST', format('%s already exists.', shown(_path)), _path);
end $$;

-- The index of live entries cannot see main's names from a branch.
create function require_free(c caller, _parent bigint, _name bytea, _path bytea) returns void
language plpgsql stable as $$
begin
    if (child(c, _parent, _name)).inode is not null then
        perform refuse_taken(c, _parent, _name, _path);
    end if;
end $$;

create function add_entry(c caller, _parent bigint, _name bytea, _path bytea, _inode bigint) returns void
language plpgsql as $$
begin
    insert into entry (workspace, branch, inode, born, parent, name)
    values (c.workspace, c.branch, _inode, c.head, _parent, _name) on conflict do nothing;
    if not found then
        perform refuse_taken(c, _parent, _name, _path);
    end if;
end $$;

create function end_entry(c caller, _parent bigint, _name bytea) returns void language plpgsql as $$
begin
    update entry set died = c.head
     where parent = _parent and workspace = c.workspace and branch = c.branch and name = _name and died is null;
end $$;

create function require_empty(c caller, v version, _path bytea) returns void language plpgsql stable as $$
begin
    perform from entries_in(c, v.inode) limit 1;
    if found then
        perform fail('ENOTEMPTY', format('%s is not empty.', shown(_path)), _path);
    end if;
end $$;

-- `expect` is the commit that wrote the bytes that the op was worked out from.
create function require_unchanged(v version, _op jsonb) returns void language plpgsql stable as $$
begin
    if (_op ->> 'expect')::bigint is distinct from coalesce(v.written, 0) then
        perform fail('changed', 'The file changed meanwhile. Try again.');
    end if;
end $$;

create function with_attributes(v version, _op jsonb) returns version language plpgsql stable as $$
declare
    item jsonb := _op -> 'xattrs';
begin
    v.mode := (v.mode & 61440) | (coalesce((_op ->> 'mode')::integer, v.mode) & 4095);
    v.uid := coalesce((_op ->> 'uid')::bigint & 4294967295, v.uid);
    v.gid := coalesce((_op ->> 'gid')::bigint & 4294967295, v.gid);
    v.atime := coalesce((_op ->> 'atime')::bigint, v.atime);
    v.mtime := coalesce((_op ->> 'mtime')::bigint, v.mtime);
    if item is not null then
        -- Encoding them again keeps out anything that another mount could not decode.
        select jsonb_object_agg(b64(decode(key, 'base64')), b64(decode(value, 'base64'))) into v.xattrs
          from jsonb_each_text(jsonb_strip_nulls(coalesce(v.xattrs, '{}') || item));
        if length(v.xattrs::text) > 350000 then
            perform fail('ENOSPC', 'A file''s extended attributes can total at most 256 KiB. Remove some.');
        end if;
    end if;
    return v;
end $$;

-- An editor that removes a file, or renames it to a backup, and then makes it anew has saved the same
-- document. Returns that document, if this lease took `_old` from the name.
create function inherit_document(c caller, _old bigint, _parent bigint, _name bytea) returns bigint
language plpgsql as $$
declare
    old version;
    inherited bigint;
    backup record;
begin
    select * into old from newest_version(c, _old);
    perform from entry e join commit k on k.workspace = e.workspace and k.number = e.died
      where e.workspace = c.workspace and e.inode = _old and e.branch = c.branch
        and e.parent = _parent and e.name = _name and e.died = coalesce(old.died, old.born) and k.lease = c.lease;
    if not found or old.nlink > 1 or not is_file(old.mode) or _old <> (
        select inode from change where document = old.document and workspace = c.workspace and branch = c.branch
         order by commit desc, step desc limit 1
    ) then
        return null;
    end if;
    inherited := old.document;
    if old.died is null then
        old.document := c.id;
        perform supersede(c, old);
        select * into backup from names_of(c, old, c.head);
        perform record_change(c, -1, 'set', backup.parent, backup.path, old);
    end if;
    return inherited;
end $$;

create function is_journal(c caller, _parent bigint, _name bytea) returns boolean language plpgsql stable as $$
declare
    stem text := substring(convert_from(_name, 'LATIN1') from '^(.+)-(?:journal|wal|shm)$');
    database version;
begin
    if stem is null then
        return false;
    end if;
    database := child(c, _parent, convert_to(stem, 'LATIN1'));
    return coalesce(database.quiet or is_file(database.mode) and database.size = 0, false);
end $$;

-- `like` is [inode, commit], and names the version whose bytes an op gives to its file.
create function cloned_version(c caller, _op jsonb) returns version language plpgsql stable as $$
begin
    return require_git_readable(c, readable_version(c, (_op -> 'like' ->> 0)::bigint, (_op -> 'like' ->> 1)::bigint));
end $$;

-- A clone of a version goes on with its document, unless another file has that now. A branch's
-- file that reaches main also keeps its inode, so that those who have it open need not notice.
create function as_clone_of(c caller, v version, _source version) returns version language plpgsql stable as $$
declare
    holder version := current_version(c, _source.document);
begin
    if v.mode >> 12 <> _source.mode >> 12 then
        perform fail('EINVAL', 'That is no version of this kind of file.');
    elsif holder.inode is null or holder.died is not null then
        v.document := _source.document;
        if _source.branch > 0 and c.branch = 0 and not exists (select from newest_version(c, _source.inode)) then
            v.inode := _source.inode;
        end if;
    end if;
    return case when is_file(v.mode) then borrow_content(v, _source) else v end;
end $$;

-- Returns the inode.
create function op_make(c caller, _op jsonb, _parent bigint) returns bigint language plpgsql as $$
declare
    name bytea := bytes_of(_op, 'name');
    path bytea := new_path(c, _parent, name);
    mode integer := (_op ->> 'mode')::integer & 65535;
    target bytea := bytes_of(_op, 'target');
    folder version := touch_folder(c, _parent);
    v version;
begin
    if mode >> 12 not in (1, 2, 4, 6, 8, 10, 12) or (mode >> 12 = 10) <> (target is not null)
       or length(target) not between 1 and 4095 or _op ? 'edit' and not is_file(mode) then
        perform fail('EINVAL', 'That is no kind of file.');
    end if;
    if _op ? 'scratch' then
        perform check_scratch_name(c, _parent, path, (_op ->> 'copies')::bigint);
    end if;
    if c.rules is not null and is_folder(mode) and may_add_beneath(c, path) then
        perform require_access(c, path, true, level_read());
    elsif c.rules is not null or c.holds_exist then
        -- An editor's own file is useless to an agent that could neither rename nor remove it.
        perform require_access(c, path, is_folder(mode), case
            when is_editor_file(path) or convert_from(name, 'LATIN1') ~ '^sed(?![a-z]+$)[A-Za-z0-9]{6}$'
            then level_write() else level_append() end);
    end if;
    v := row(c.workspace, c.branch, c.id, c.head, null, c.id, c.save, mode, 1, 0, 0,
             coalesce((_op ->> 'rdev')::bigint & 4294967295, 0), coalesce(length(target), 0),
             c.time, c.time, c.time, c.id, c.head, is_file(mode) and is_journal(c, _parent, name), target, null,
             false, false, null, false);
    if c.branch <> 0 then
        perform require_free(c, _parent, name, path);
    end if;
    if _op ? 'like' then
        v := as_clone_of(c, v, cloned_version(c, _op));
    end if;
    perform add_entry(c, _parent, name, path, v.inode);
    v := with_attributes(v, _op);
    if folder.mode & 1024 <> 0 then
        v.gid := folder.gid;
        v.mode := v.mode | case when is_folder(mode) then 1024 else 0 end;
    end if;
    if _op ? 'succeeds' then
        v.document := coalesce(inherit_document(c, (_op ->> 'succeeds')::bigint, _parent, name), v.document);
    end if;
    if _op ? 'edit' then
        v := write_content(c, v, _op -> 'edit');
    end if;
    insert into version values (v.*);
    perform record_change(c, 0, 'create', _parent, path, v);
    return v.inode;
end $$;

-- Returns the commit that wrote the bytes that the op found, and the content that it left.
create function op_update(c caller, _op jsonb, _inode bigint) returns bigint[] language plpgsql as $$
declare
    old version := visible_version(c, _inode, c.head);
    v version;
    edit jsonb := _op -> 'edit';
    own entry;
    kind text := case when _op ? 'like' then 'write' when edit is null then 'set'
                      when (edit ->> 'append')::boolean then 'append' else 'write' end;
begin
    if old.died is not null then
        perform fail('changed', 'The file was removed meanwhile.');
    elsif kind <> 'set' and not is_file(old.mode) then
        perform fail('EINVAL', 'Only a regular file has content.');
    end if;
    v := with_attributes(old, _op);
    if c.rules is not null or c.holds_exist then
        -- Who may only append may still set the attributes of what it has just made.
        perform require_writable(c, old, case
            when (edit is null or only_adds(old, edit)) and not _op ? 'like'
             and (edit is not null and not _op ?| '{mode,uid,gid,xattrs}'
                  or exists (select from version_at(c, _inode, c.save) first where first.save = c.save)
                     and not exists (select from version_at(c, _inode, c.save - 1)) and old.save = c.save)
            then level_append() else level_write() end);
    end if;
    if _op ? 'expect' then
        perform require_unchanged(old, _op);
    end if;
    if old.branch <> c.branch then
        -- New times or a new owner alone are nothing to review.
        if not c.frozen and kind = 'set' and v.mode = old.mode and v.xattrs is not distinct from old.xattrs then
            return array[old.written, old.content];
        end if;
        v := with_attributes(copy_up(c, old), _op);
    end if;
    if _op ? 'like' then
        v := borrow_content(v, cloned_version(c, _op));
    end if;
    if edit is not null then
        v := write_content(c, v, edit);
        -- The set-user-id and set-group-id bits vouched for the old bytes. The kernel clears them only for some writes.
        if v.mode & 3072 <> 0 and not _op ? 'mode' then
            v.mode := v.mode & ~(3072 & ~coalesce((_op ->> 'spares')::integer, 0));
        end if;
    end if;
    if v.quiet and not old.quiet and old.size = 0 then
        -- A database is made empty, and shows what it is only now.
        update change set quiet = true
         where document = v.document and workspace = c.workspace and commit >= old.written and branch = c.branch;
    elsif old.quiet and not v.quiet then
        v.quiet := exists (select from names_of(c, old, c.head) n where is_journal(c, n.parent, name_in(n.path)));
    end if;
    perform supersede(c, v);
    if _inode = 1 then
        perform record_change(c, 0, kind, 1, '', v);
    elsif v.nlink = 1 then
        select * into own from entry
         where workspace = c.workspace and inode = _inode and branch = c.branch and died is null order by born desc limit 1;
        perform record_change(c, 1, kind, own.parent, folder_path(c, own.parent, c.head) || '/'::bytea || own.name, v);
    else
        perform record_change(c, (row_number() over ())::integer, kind, n.parent, n.path, v)
           from names_of(c, v, c.head) n;
    end if;
    return array[old.written, v.content];
end $$;

create function op_link(c caller, _op jsonb, _parent bigint, _inode bigint) returns void
language plpgsql as $$
declare
    name bytea := bytes_of(_op, 'name');
    path bytea := new_path(c, _parent, name);
    v version := visible_version(c, _inode, c.head);
begin
    if v.died is not null then
        perform missing();
    elsif is_folder(v.mode) then
        perform fail('EPERM', 'A folder cannot have a hard link. Use ln -s.');
    end if;
    perform check_link(c, v, path);
    -- A link shows the file to other views, and stops its writers unless they may write the new name too.
    perform require_writable(c, v, level_write()), require_access(c, path, false, level_append()), touch_folder(c, _parent),
            require_free(c, _parent, name, path);
    v := changeable(c, v);
    perform add_entry(c, _parent, name, path, _inode);
    v.nlink := v.nlink + 1;
    perform supersede(c, v), record_change(c, 0, 'create', _parent, path, v);
end $$;

create function require_folders_unmoved(c caller, _since bigint) returns void language plpgsql stable as $$
begin
    perform from change
      where workspace = c.workspace and commit > greatest(_since, c.since) and is_folder
        and (branch = c.branch or branch = 0 and not c.frozen)
        and kind in ('rename', 'remove') and in_view(c, coalesce(old_path, path), true) limit 1;
    if found then
        perform fail('changed', 'A folder has been moved meanwhile. Try again.');
    end if;
end $$;

-- A folder can be made wherever something could be written beneath it, and its maker can remove it there.
create function may_remove_own_folder(c caller, _document bigint, _parent bigint, _path bytea) returns boolean
language plpgsql stable as $$
begin
    return c.rules is not null and access_at(c, _path, true) in (level_read(), level_append())
       and may_add_beneath(c, _path) and exists (
        select from change ch join commit k on k.workspace = ch.workspace and k.number = ch.commit
         where ch.document = _document and ch.workspace = c.workspace and ch.kind = 'create'
           and ch.parent = _parent and name_in(ch.path) = name_in(_path) and k.agent = c.agent);
end $$;

create function op_remove(c caller, _op jsonb, _parent bigint) returns void language plpgsql as $$
declare
    name bytea := bytes_of(_op, 'name');
    path bytea;
    v version := child(c, _parent, name);
    folder boolean := is_folder(v.mode);
begin
    if (_op ->> 'paths_as_of')::bigint < c.head - 1 then
        perform require_folders_unmoved(c, (_op ->> 'paths_as_of')::bigint);
    end if;
    path := visible_folder_path(c, _parent) || '/'::bytea || name;
    if v.inode is null or c.rules is not null and not can_see_at(c, v, path) then
        perform missing();
    elsif _op ? 'unmakes' and not (v.inode = (_op ->> 'unmakes')::bigint and is_file(v.mode) and exists (
        select from change ch, commit k
         where ch.workspace = c.workspace and ch.commit = v.written and ch.inode = v.inode and ch.kind = 'create'
           and k.workspace = c.workspace and k.number = v.written and k.lease = c.lease and v.size = 0
    )) then
        perform missing();
    elsif c.rules is not null or c.holds_exist then
        perform require_access(c, path, folder, case when _op ? 'unmakes' then level_append() when not folder then level_write()
                                                     when may_remove_own_folder(c, v.document, _parent, path) then level_read()
                                                     else level_write() end);
    end if;
    if v.source is not null then
        perform check_inode(c, v);
    end if;
    if folder <> (_op ->> 'folder')::boolean then
        perform fail(case when folder then 'EISDIR' else 'ENOTDIR' end,
                     format('%s is %sa folder.', shown(path), case when not folder then 'not ' end), path);
    elsif folder then
        perform require_empty(c, v, path);
    end if;
    v := changeable(c, v);
    v.nlink := v.nlink - 1;
    perform end_entry(c, _parent, name), supersede(c, v), touch_folder(c, _parent),
            record_change(c, 0, 'remove', _parent, path, v);
end $$;
