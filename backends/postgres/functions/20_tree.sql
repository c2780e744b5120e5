-- Finding things in the tree. Lookups by inode read the newest row of the primary key, so they do not
-- slow down as history grows.

create function newest_version(c caller, _inode bigint) returns setof version language sql stable as $$
    select * from version
     where workspace = c.workspace and branch = c.branch and inode = _inode order by born desc limit 1
$$;

create function version_at(c caller, _inode bigint, _commit bigint) returns setof version
language sql stable as $$
    select * from version
     where workspace = c.workspace and branch = c.branch and inode = _inode and born <= _commit
     order by born desc limit 1
$$;

create function child(c caller, _parent bigint, _name bytea) returns version language plpgsql stable as $$
declare
    v version;
begin
    select n.* into v from entry e, newest_version(c, e.inode) n
     where e.parent = _parent and e.workspace = c.workspace and e.branch = c.branch and e.name = _name
       and e.died is null;
    return v;
end $$;

-- A folder's path at a commit. One that was removed by then has its last path.
create function folder_path(c caller, _folder bigint, _commit bigint) returns bytea
language plpgsql stable as $$
declare
    path bytea := '';
    part bytea;
begin
    while _folder <> 1 loop
        select parent, name into _folder, part from entry
         where workspace = c.workspace and inode = _folder and branch = c.branch and born <= _commit
         order by born desc limit 1;
        path := '/'::bytea || part || path;
    end loop;
    return path;
end $$;

-- The names that a version had at a commit, newest first.
create function names_of(c caller, v version, _commit bigint) returns table (parent bigint, path bytea)
language sql stable as $$
    select e.parent, folder_path(c, e.parent, _commit) || '/'::bytea || e.name
      from (select * from entry
             where workspace = c.workspace and inode = v.inode and branch = c.branch and born <= _commit
               and coalesce(died, _commit + 1) > _commit
             order by born desc limit v.nlink) e
$$;

-- A path by which the caller can see a version: a present one, or one that it had when it died.
create function visible_path(c caller, v version) returns bytea language plpgsql stable as $$
begin
    if v.inode = 1 then
        return '';
    end if;
    return (select n.path from names_of(c, v, coalesce(v.died - 1, c.head)) n
             where access_at(c, n.path, is_folder(v.mode)) > 0 limit 1);
end $$;

-- Whether the caller can see a document where it is now. A removed one goes where its last folder goes.
create function document_visible(c caller, _document bigint) returns boolean language plpgsql stable as $$
declare
    last change;
    v version;
begin
    if c.rules is null or _document = 1 then
        return true;
    end if;
    select * into last from change
     where document = _document and workspace = c.workspace order by commit desc, step desc, part desc limit 1;
    select * into v from newest_version(c, last.inode);
    return coalesce(visible_path(c, v) is not null and (v.died is null or access_at(
        c, folder_path(c, last.parent, c.head) || '/'::bytea || name_in(last.path), last.is_folder) > 0), false);
end $$;

create function can_see(c caller, v version) returns boolean language sql stable
    return (v).inode is not null and ((c).rules is null
        or visible_path(c, v) is not null and ((v).died is null or document_visible(c, (v).document)));

-- Hidden and missing give the same answer.
create function missing() returns void language sql stable
    return fail('ENOENT', 'No such file or folder.');

create function visible_version(c caller, _inode bigint, _commit bigint) returns version
language plpgsql stable as $$
declare
    v version;
begin
    select * into v from version_at(c, _inode, _commit);
    if not can_see(c, v) then
        perform missing();
    end if;
    return v;
end $$;

create function visible_folder_path(c caller, _folder bigint) returns bytea language plpgsql stable as $$
declare
    path bytea := folder_path(c, _folder, c.head);
begin
    if path is null or c.rules is not null and not (
        access_at(c, path, true) > 0
        and exists (select from newest_version(c, _folder) v where is_folder(v.mode) and v.died is null)
    ) then
        perform missing();
    end if;
    return path;
end $$;

-- What is at a path now, whatever the view.
create function resolve(c caller, _path bytea) returns version language plpgsql stable as $$
declare
    v version;
    part text;
begin
    select * into v from newest_version(c, 1);
    foreach part in array (string_to_array(convert_from(_path, 'LATIN1'), '/'))[2:] loop
        v := child(c, v.inode, convert_to(part, 'LATIN1'));
    end loop;
    return v;
end $$;

create function stat_json(v version) returns json language sql stable
    return json_build_array(
        (v).inode, (v).mode, case when (v).died is null then (v).nlink else 0 end, (v).uid, (v).gid, (v).rdev,
        (v).size, (v).atime, (v).mtime, (v).ctime, (v).born, (v).content, (v).written, (v).quiet,
        b64((v).target), (v).xattrs);

create function is_editor_file(_path bytea) returns boolean language sql stable
    return convert_from(_path, 'LATIN1') ~ '(~|/\.[^/]+\.sw[a-px]x?|/4913|/#[^/]+#|/\.#[^/]+)$';

create function is_quiet(_path bytea) returns boolean language sql stable
    return position('/.git/'::bytea in _path || '/'::bytea) > 0 or is_editor_file(_path);
