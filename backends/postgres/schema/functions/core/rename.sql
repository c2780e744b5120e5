-- Renaming. A folder's move rewrites one entry, whatever is beneath it.

create function require_movable(c caller, v version, _from bytea, _to bytea, _needed integer) returns void
language plpgsql stable as $$
begin
    if is_folder(v.mode) and is_within(_to, _from) then
        perform fail('EINVAL', format('%s cannot move into itself.', shown(_from)));
    elsif is_folder(v.mode) then
        perform check_folder_move(c, v, _from, _to);
    end if;
    if c.rules is null and not c.holds_exist then
        return;
    end if;
    perform require_access(c, _from, is_folder(v.mode), level_write()), require_access(c, _to, is_folder(v.mode), _needed);
    if is_folder(v.mode) and c.rules is not null and access_signature(c, _from) <> access_signature(c, _to) then
        perform fail('EXDEV', format('%s: not moved to %s, where other rules would apply to what is in it. '
                                     'Use mv, which copies instead.', shown(_from), shown(_to)), _from);
    end if;
end $$;

create function record_rename(c caller, _part integer, v version, _old_parent bigint, _old_path bytea,
                              _parent bigint, _path bytea, _replaced bigint) returns void
language plpgsql as $$
begin
    insert into change values (
        c.workspace, c.head, c.op_number, _part, 'rename', _path, _parent, v.inode, v.document, is_folder(v.mode),
        v.quiet or is_quiet(_path) and is_quiet(_old_path), _old_path, _old_parent, _replaced, c.branch);
end $$;

-- A file that was made in this save and takes another's name is that document's next version.
create function adopt_document(c caller, v version, _document bigint) returns version language plpgsql as $$
begin
    if _document is not null and v.save = c.save and v.nlink = 1 and is_file(v.mode)
       and not exists (select from change
                        where document = v.document and workspace = c.workspace and commit < c.save)
    then
        update change set document = _document, aside = true
         where document = v.document and workspace = c.workspace and branch = c.branch;
        update version set document = _document
         where workspace = c.workspace and branch = c.branch and inode = v.inode;
        v.document := _document;
    end if;
    return v;
end $$;

-- `how` is replace, keep (RENAME_NOREPLACE) or exchange.
create function op_rename(c caller, _op jsonb, _parent bigint, _to_parent bigint) returns void
language plpgsql as $$
declare
    how text := _op ->> 'how';
    name bytea := bytes_of(_op, 'name');
    path bytea := visible_folder_path(c, _parent) || '/'::bytea || name;
    to_name bytea := bytes_of(_op, 'new_name');
    to_path bytea := new_path(c, _to_parent, to_name);
    v version := child(c, _parent, name);
    target version := child(c, _to_parent, to_name);
begin
    if v.inode is null or not can_see_at(c, v, path)
       or how = 'exchange' and (target.inode is null or not can_see_at(c, target, to_path)) then
        perform missing();
    elsif path = to_path and how <> 'keep' then
        return;
    end if;
    if v.source is not null or target.source is not null and can_see_at(c, target, to_path) then
        perform check_inode(c, case when v.source is null then target else v end);
    end if;
    if _op ? 'scratch' then
        perform check_scratch_name(c, _to_parent, to_path);
    end if;
    perform require_movable(c, v, path, to_path, case when target.inode is null then level_append() else level_write() end);
    if target.inode is not null then
        perform require_access(c, to_path, is_folder(target.mode), level_write());
        if how = 'keep' then
            perform fail('EEXIST', format('%s already exists.', shown(to_path)), to_path);
        elsif target.inode = v.inode then
            return;
        elsif how = 'exchange' then
            perform require_movable(c, target, to_path, path, level_write());
        elsif is_folder(v.mode) <> is_folder(target.mode) then
            perform fail(case when is_folder(v.mode) then 'ENOTDIR' else 'EISDIR' end,
                         format('%s: a file and a folder cannot replace each other.', shown(to_path)), to_path);
        elsif is_folder(v.mode) then
            perform require_empty(c, target, to_path);
        end if;
        target := changeable(c, target);
        perform end_entry(c, _to_parent, to_name);
    end if;
    if _op ? 'expect' then
        perform require_unchanged(target, _op);
    end if;
    v := changeable(c, v);
    perform end_entry(c, _parent, name), add_entry(c, _to_parent, to_name, to_path, v.inode), touch_folder(c, _parent);
    if _to_parent <> _parent then
        perform touch_folder(c, _to_parent);
    end if;
    if how = 'exchange' then
        perform add_entry(c, _parent, name, path, target.inode), supersede(c, target),
                record_rename(c, 1, target, _to_parent, to_path, _parent, path, v.inode);
    elsif target.inode is not null then
        v := adopt_document(c, v, case when target.nlink = 1 and is_file(target.mode) then target.document end);
        target.nlink := target.nlink - 1;
        perform supersede(c, target);
        if v.document <> target.document then
            perform record_change(c, -1, 'remove', _to_parent, to_path, target);
        end if;
    elsif _op ? 'succeeds' then
        v := adopt_document(c, v, inherit_document(c, (_op ->> 'succeeds')::bigint, _to_parent, to_name));
    end if;
    perform supersede(c, v), record_rename(c, 0, v, _parent, path, _to_parent, to_path, target.inode);
end $$;
