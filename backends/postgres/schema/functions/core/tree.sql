-- Finding things in the caller's tree. Lookups by inode read the newest row of the primary key, so they do
-- not slow down as history grows.

create function is_drafted(c caller, _inode bigint) returns boolean language plpgsql stable as $$
begin
    return exists (select from drafted where workspace = c.workspace and branch = c.branch and inode = _inode);
end $$;

-- The branch whose rows count for an inode.
create function layer_of(c caller, _inode bigint) returns integer language sql stable
    return case when (c).branch = 0 then 0 when is_drafted(c, _inode) then (c).branch else 0 end;

create function seen_at(c caller, _layer integer, _commit bigint) returns bigint language sql immutable
    return case _layer when 0 then least(_commit, (c).base) else _commit end;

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
    return (e).born <= (c).base and ((c).branch = 0
        or not is_drafted(c, (e).inode) and ((c).frozen or (claim_on(c, (e).parent, (e).name)).inode is null));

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
      where parent = _folder and workspace = c.workspace and branch = 0 and died > c.base and shows_through(c, e)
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
    until bigint := least(_commit, c.base);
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
    draft version;
begin
    select * into v from version_at(on_main(c), _inode, _commit);
    if v.born is distinct from _commit then
        select * into draft from version
         where inode = _inode and born = _commit and workspace = c.workspace and branch <> 0;
    end if;
    return case when draft.inode is null then v else draft end;
end $$;

-- A draft is for its writer and its branch's users, and for people once it is up for review.
create function may_read_draft(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return (c.is_owner
            or exists (select from commit where workspace = c.workspace and number = v.born and agent = c.agent)
            or exists (select from branch b where workspace = c.workspace and id = v.branch
                                              and (may_enter(c, b) or c.person and b.kind = 'proposals'))
            or exists (select from request_change x, request r
                        where x.after_inode = v.inode and x.after_born = v.born and x.workspace = c.workspace
                          and r.workspace = c.workspace and r.id = x.request and (c.person or r.agent = c.agent)))
       and not is_withheld(c, (select lease from commit where workspace = c.workspace and number = v.born))
       and (c.rules is null
            or v.branch = c.branch and is_drafted(c, v.inode) and can_see(c, v)
            or document_visible(c, v.document) and exists (
                select from change
                 where document = v.document and workspace = c.workspace and commit = v.born and inode = v.inode
                   and in_view(c, path, is_folder)));
end $$;

create function may_read_version(c caller, v version) returns boolean language plpgsql stable as $$
declare
    latest version;
begin
    if v.branch <> 0 then
        return may_read_draft(c, v);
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

create function stat_json(v version) returns json language sql stable
    return json_build_array(
        (v).inode, (v).mode, case when (v).died is null then (v).nlink else 0 end, (v).uid, (v).gid, (v).rdev,
        (v).size, (v).atime, (v).mtime, (v).ctime, (v).born, (v).content, (v).written, (v).quiet,
        b64((v).target), (v).xattrs, (v).document, (v).forgotten, (v).source, (v).legacy_text);

create function is_editor_file(_path bytea) returns boolean language sql stable
    return convert_from(_path, 'LATIN1') ~ '(~|/\.[^/]+\.sw[a-px]x?|/4913|/#[^/]+#|/\.#[^/]+)$';

create function is_in_git(_path bytea) returns boolean language sql immutable
    return position('/.git/'::bytea in _path || '/'::bytea) > 0;

create function is_quiet(_path bytea) returns boolean language sql stable
    return is_in_git(_path) or is_editor_file(_path);
