-- Finding things in the caller's tree, which is main or a branch's overlay on main. The table `drafted` lists the inodes
-- of each overlay. Lookups by inode read the newest row of the primary key, so they do not slow down as history grows.

create function in_overlay(c caller, _inode bigint) returns boolean language plpgsql stable as $$
begin
    return exists (select from drafted where workspace = c.workspace and branch = c.branch and inode = _inode);
end $$;

-- The branch whose rows count for an inode.
create function layer_of(c caller, _inode bigint) returns integer language sql stable
    return case when (c).branch = 0 then 0 when in_overlay(c, _inode) then (c).branch else 0 end;

create function seen_at(c caller, _layer integer, _commit bigint) returns bigint language sql immutable
    return case _layer when 0 then least(_commit, (c).fork_point) else _commit end;

-- Main's version is alive for a caller whose tree stopped before it died.
create function version_at(c caller, _inode bigint, _commit bigint) returns setof version
language sql stable as $$
    select workspace, branch, inode, born, case when died <= seen_at(c, branch, died) then died end, document,
           save, mode, nlink, uid, gid, rdev, size, atime, mtime, ctime, content, written, quiet, target, xattrs,
           borrowed, forgotten, source, legacy_text
      from version
     where workspace = c.workspace and branch = layer_of(c, _inode) and inode = _inode
       and born <= seen_at(c, layer_of(c, _inode), _commit)
     order by born desc limit 1
$$;

create function newest_version(c caller, _inode bigint) returns setof version language sql stable as $$
    select * from version_at(c, _inode, the_present())
$$;

-- Setting a query up costs more than running it, so the hottest calls use this when the tree is main's present.
create function is_live(c caller) returns boolean language sql immutable
    return (c).branch = 0 and not (c).frozen;

create function live_version(c caller, _inode bigint) returns setof version language sql stable as $$
    select * from version where workspace = c.workspace and branch = 0 and inode = _inode order by born desc limit 1
$$;

-- The inode by which a branch has taken a name over: the one that has it, or the one of main that had it.
create function claim_on(c caller, _parent bigint, _name bytea) returns drafted language plpgsql stable as $$
declare
    d drafted;
begin
    select x.* into d
      from (select inode, null as born from entry
             where parent = _parent and workspace = c.workspace and branch = c.branch and name = _name
               and died is null
            union all
            select inode, born from entry
             where parent = _parent and workspace = c.workspace and branch = c.branch and name = _name
               and died is not null) e,
           lateral (select * from drafted
                     where workspace = c.workspace and branch = c.branch and inode = e.inode offset 0) x
     where e.born is null or e.born <= x.base limit 1;
    return d;
end $$;

create function shows_through(c caller, e entry) returns boolean language sql stable
    return (e).born <= (c).fork_point and ((c).branch = 0
        or not in_overlay(c, (e).inode) and ((c).frozen or (claim_on(c, (e).parent, (e).name)).inode is null));

-- A folder's names in any tree. The present of main has a shorter way.
create function entries_in(c caller, _folder bigint) returns table (name bytea, inode bigint)
language sql stable as $$
    (select name, inode from entry
      where parent = _folder and workspace = c.workspace and branch = c.branch and died is null and c.branch <> 0
      order by name)
    union all
    (select name, inode from entry e
      where parent = _folder and workspace = c.workspace and branch = 0 and died is null and shows_through(c, e)
      order by name)
    union all
    (select name, inode from entry e
      where parent = _folder and workspace = c.workspace and branch = 0 and died > c.fork_point and shows_through(c, e)
        and c.frozen
      order by name)
$$;

create function child(c caller, _parent bigint, _name bytea) returns version language plpgsql stable as $$
declare
    v version;
begin
    if is_live(c) then
        select * into v from version
         where workspace = c.workspace and branch = 0
           and inode = (select inode from entry
                         where parent = _parent and workspace = c.workspace and branch = 0 and name = _name and died is null)
         order by born desc limit 1;
    else
        select n.* into v from entries_in(c, _parent) e, newest_version(c, e.inode) n where e.name = _name;
    end if;
    return v;
end $$;

-- A folder's path at a commit. One that was removed by then has its last path.
create function folder_path(c caller, _folder bigint, _commit bigint) returns bytea
language plpgsql stable as $$
declare
    path bytea := '';
    part bytea;
    layer integer := 0;
    until bigint := least(_commit, c.fork_point);
begin
    while _folder <> 1 loop
        if c.branch <> 0 then
            layer := layer_of(c, _folder);
            until := seen_at(c, layer, _commit);
        end if;
        select parent, name into _folder, part from entry
         where workspace = c.workspace and inode = _folder and branch = layer
           and born <= until and born is distinct from died
         order by born desc limit 1;
        path := '/'::bytea || part || path;
        -- A move in main can close a loop through a folder that a proposal keeps where it was.
        if c.branch <> 0 and length(path) > 16384 then
            return null;
        end if;
    end loop;
    return path;
end $$;

-- The names that a version had at a commit, newest first.
create function names_of(c caller, v version, _commit bigint) returns table (parent bigint, path bytea)
language sql stable as $$
    select e.parent, folder_path(c, e.parent, _commit) || '/'::bytea || e.name
      from (select * from entry
             where workspace = c.workspace and inode = v.inode and branch = v.branch
               and born <= seen_at(c, v.branch, _commit)
               and (died is null or died > seen_at(c, v.branch, _commit))
             order by born desc limit v.nlink) e
$$;

-- A path by which the caller can see a version: a present one, or one that it had when it died.
create function visible_path(c caller, v version) returns bytea language plpgsql stable as $$
begin
    if v.inode = 1 then
        return '';
    end if;
    return (select n.path from names_of(c, v, coalesce(v.died - 1, c.head)) n
             where in_view(c, n.path, is_folder(v.mode)) limit 1);
end $$;

create function last_change_on_main(c caller, _document bigint, _commit bigint) returns setof change
language sql stable as $$
    select * from change where document = _document and workspace = c.workspace and branch + 0 = 0 and commit <= _commit
     order by commit desc, step desc, part desc limit 1
$$;

-- Whether the caller can see a document where main has it now. A removed one goes where its last folder goes,
-- and one that main has never had by where it came from.
create function document_visible(c caller, _document bigint) returns boolean language plpgsql stable as $$
declare
    last change;
    v version;
begin
    if c.rules is null or _document <= 1 then
        return true;
    end if;
    c := on_main(c);
    select * into last from last_change_on_main(c, _document, the_present());
    if not found then
        return not has_hidden_origin(c, _document);
    end if;
    select * into v from newest_version(c, last.inode);
    return coalesce(visible_path(c, v) is not null and (v.died is null or in_view(
        c, folder_path(c, last.parent, c.head) || '/'::bytea || name_in(last.path), last.is_folder)), false);
end $$;

create function can_see(c caller, v version) returns boolean language sql stable
    return (v).inode is not null and ((c).rules is null
        or visible_path(c, v) is not null and ((v).died is null and not (c).frozen
                                               or document_visible(c, (v).document)));

create function can_see_at(c caller, v version, _path bytea) returns boolean language sql stable
    return in_view(c, _path, is_folder((v).mode)) and (not (c).frozen or document_visible(c, (v).document));

-- Hidden and missing give the same answer.
create function missing() returns void language sql stable
    return fail('ENOENT', 'No such file or folder.');

create function visible_version(c caller, _inode bigint, _commit bigint) returns version
language plpgsql stable as $$
declare
    v version;
begin
    if is_live(c) and _commit = c.head then
        select * into v from live_version(c, _inode);
    else
        select * into v from version_at(c, _inode, _commit);
    end if;
    if not found or c.rules is not null and not can_see(c, v) then
        perform missing();
    end if;
    return v;
end $$;

-- The version that a commit made, in whichever branch; or else the one that main had then.
create function version_born(c caller, _inode bigint, _commit bigint) returns version
language plpgsql stable as $$
declare
    v version;
    overlaid version;
begin
    select * into v from version_at(on_main(c), _inode, _commit);
    if v.born is distinct from _commit then
        select * into overlaid from version
         where inode = _inode and born = _commit and workspace = c.workspace and branch <> 0;
    end if;
    return case when overlaid.inode is null then v else overlaid end;
end $$;

create function may_read_version(c caller, v version) returns boolean language plpgsql stable as $$
declare
    latest version;
begin
    if v.branch <> 0 then
        return may_read_overlay(c, v);
    elsif c.rules is null or v.inode is null then
        return v.inode is not null;
    end if;
    -- A rename or chmod makes a new version of the same bytes, and the newer one decides who may read them.
    select * into latest from newest_version(on_main(c), v.inode);
    return can_see(on_main(c), case when (latest.content, latest.written) = (v.content, v.written) then latest else v end);
end $$;

-- A version of any tree, named by the commit that made it.
create function readable_version(c caller, _inode bigint, _commit bigint) returns version
language plpgsql stable as $$
declare
    v version := version_born(c, _inode, _commit);
begin
    if may_read_version(c, v) is not true then
        perform missing();
    end if;
    return v;
end $$;

-- History is main's; in a branch, main's up to the fork and then its own. Proposals have none.
create function in_history(c caller, _branch integer, _commit bigint) returns boolean language sql immutable
    return case _branch when 0 then _commit <= (c).fork_point
                        else _branch = (c).branch and (c).frozen and _commit > (c).fork_point end;

-- The version that was a document at a commit, which is dead if the document had been removed by then.
create function document_version(c caller, _document bigint, _commit bigint) returns version language plpgsql stable as $$
declare
    v version;
begin
    select x.* into v
      from (select inode from change
             where document = _document and workspace = c.workspace and commit <= _commit and not aside
               and in_history(c, branch, commit)
             order by commit desc, step desc limit 1) last, version_at(c, last.inode, _commit) x;
    v.died := case when v.died <= _commit then v.died end;
    return case when v.document = _document then v end;
end $$;

create function current_version(c caller, _document bigint) returns version language plpgsql stable as $$
declare
    v version;
begin
    if _document = 1 then
        select * into v from newest_version(c, 1);
        return v;
    elsif c.branch <> 0 then
        select x.* into v
          from (select inode from change
                 where document = _document and workspace = c.workspace and branch = c.branch and not aside
                 order by commit desc, step desc limit 1) last, newest_version(c, last.inode) x
         where x.branch = c.branch and x.document = _document;
    end if;
    if v.inode is null then
        select * into v from newest_version(c, (document_version(on_main(c), _document, least(c.fork_point, c.head))).inode)
         where document = _document;
    end if;
    return v;
end $$;

create function visible_folder_path(c caller, _folder bigint) returns bytea language plpgsql stable as $$
declare
    path bytea := folder_path(c, _folder, c.head);
begin
    if path is not null and c.rules is null then
        return path;
    elsif path is null or not (
        in_view(c, path, true)
        and exists (select from newest_version(c, _folder) v
                     where is_folder(v.mode) and v.died is null and (not c.frozen or document_visible(c, v.document)))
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

create function is_folder_at(c caller, _path bytea, _if_missing boolean) returns boolean language sql stable
    return coalesce(is_folder((resolve(c, _path)).mode), _if_missing);

create function require_writable(c caller, v version, _needed integer) returns void
language plpgsql stable as $$
declare
    path bytea;
begin
    if v.inode = 1 then
        perform require_access(c, '', true, _needed);
    end if;
    for path in select n.path from names_of(c, v, c.head) n loop
        if v.nlink > 1 and not in_view(c, path, false) then
            perform refuse('EACCES', visible_path(c, v), format(
                'it has a hard link that %s may not write. Save a new file and rename it over this one.', c.name));
        end if;
        perform require_access(c, path, is_folder(v.mode), _needed);
    end loop;
end $$;

create function stat_json(v version) returns json language sql stable
    return json_build_array(
        (v).inode, (v).mode, case when (v).died is null then (v).nlink else 0 end, (v).uid, (v).gid, (v).rdev,
        (v).size, (v).atime, (v).mtime, (v).ctime, (v).born, (v).content, (v).written, (v).quiet,
        b64((v).target), (v).xattrs, (v).document, (v).forgotten, (v).source, (v).legacy_text);
