-- Finding git directories and their work trees. A repository is one in every branch and in the past, so these go by
-- inodes and not by the caller's tree.

create function may_have_git(c caller) returns boolean language plpgsql stable as $$
begin
    return exists (select from entry where workspace = c.workspace and name in ('.git', 'objects'));
end $$;

create function has_had_objects(c caller, _folder bigint) returns boolean language plpgsql stable as $$
begin
    return exists (select from entry where workspace = c.workspace and name = 'objects' and parent = _folder);
end $$;

-- A folder's latest name: in the caller's branch, or else in main, or else in any branch.
create function latest_entry(c caller, _folder bigint) returns setof entry language sql stable as $$
    select * from entry where workspace = c.workspace and inode = _folder and born is distinct from died
     order by branch = c.branch desc, branch = 0 desc, born desc limit 1
$$;

-- The git directories at or above a folder, innermost first, each with its path and the path from it to `_name` in
-- that folder. A bare one is known by `objects` and `HEAD`, or by an object's name while it is still being copied in.
create function git_dirs_over(c caller, _folder bigint, _name bytea)
returns table (repository bigint, path bytea, inner_path text) language plpgsql stable as $$
declare
    below bytea := '/'::bytea || _name;
    folders bigint[] := '{}';
    belows bytea[] := '{}';
    e entry;
begin
    for depth in 0 .. 2048 loop
        select * into e from latest_entry(c, _folder);
        if e.name = '.git' or has_had_objects(c, _folder)
           and (subject_of(below, false) ~ '^/objects/([0-9a-f]{2}/[0-9a-f]{38}([0-9a-f]{24})?|pack/pack-[0-9a-f]{40,}\.pack)$'
                or exists (select from entry where parent = _folder and workspace = c.workspace and name = 'HEAD' and died is null)
                or exists (select from entry where parent = _folder and workspace = c.workspace and name = 'HEAD' and died is not null))
        then
            folders := folders || _folder;
            belows := belows || below;
        end if;
        exit when e.parent is null;
        below := '/'::bytea || e.name || below;
        _folder := e.parent;
    end loop;
    for i in 1 .. cardinality(folders) loop
        return query select folders[i], substring(below for length(below) - length(belows[i])), subject_of(belows[i], false);
    end loop;
end $$;

-- False only if no git directory is at or above a folder. It spares a look at each file there.
create function may_be_in_git_dir(c caller, _folder bigint) returns boolean language plpgsql stable as $$
begin
    if not may_have_git(c) then
        return false;
    end if;
    return exists (with recursive above (inode, name) as (
                       select _folder, ''::bytea
                       union
                       select e.parent, e.name from above a, latest_entry(c, a.inode) e)
                   select from above where name = '.git' or has_had_objects(c, inode));
end $$;

-- What a file is to git, by its path in the git directory. Whatever could hold an object's bytes counts as one.
create function git_file_kind(_inner_path text) returns text language sql immutable
    return case when _inner_path ~ '^/(worktrees/[^/]+/)?(HEAD|commondir)$' then 'head'
                when _inner_path ~ '^/(worktrees/[^/]+/)?(index|sharedindex\.[0-9a-f]+)$' then 'index'
                when _inner_path ~ '^/(objects/(?!info/)|lfs/(objects|tmp|incomplete)/)'
                 and _inner_path !~ '(\.(idx|rev|bitmap|keep|promisor|mtimes|lock)|/multi-pack-index[^/]*)$' then 'objects'
                else 'other' end;

-- Where main and the caller's tree have a folder.
create function paths_of_folder(c caller, _folder bigint) returns setof bytea language sql stable as $$
    select distinct path from unnest(array[folder_path(on_main(c), _folder, c.head),
                                           case when not is_live(c) then folder_path(c, _folder, c.head) end]) path
     where path is not null
$$;

-- What a `.git` file in a folder points to. An absolute target starts with some host's mount point.
create function gitfile_target(_folder bytea, _content bytea) returns text language plpgsql stable as $$
declare
    target text := substring(convert_from(substring(_content for coalesce(nullif(position('\x00' in _content), 0) - 1, 8192)), 'LATIN1')
                             from '^gitdir: ([^\r\n]+)');
    names text[] := '{}';
    name text;
begin
    if target not like '/%' then
        target := subject_of(_folder, true) || target;
    end if;
    foreach name in array coalesce(string_to_array(target, '/'), '{}') loop
        names := case when name = '..' then names[:cardinality(names) - 1] when name in ('', '.') then names else names || name end;
    end loop;
    return '/' || array_to_string(names, '/');
end $$;

-- Whether an anchored hide rule names something in a folder, and not the whole of it.
create function hides_within(c caller, _folder bytea) returns boolean language plpgsql stable as $$
begin
    return exists (select from unnest(c.rules) r
                    where is_anchored_hide(r.access, r.glob) and subject_of(_folder, true) ~ any((r.glob).stems)
                      and not matches(r.glob, _folder, subject_of(_folder, true)));
end $$;

-- The `.git` folders in whose work trees an anchored rule hides something. Their clones hold it too.
create function git_dirs_with_hides(c caller) returns table (repository bigint, work_tree bytea) language plpgsql stable as $$
begin
    if exists (select from unnest(c.rules) r where is_anchored_hide(r.access, r.glob)) then
        return query
        select e.inode, path
          from (select distinct inode, parent from entry
                 where workspace = c.workspace and name = '.git' and branch = 0
                   and (died is null or inode in (select inode from git_repository where workspace = c.workspace))) e,
               paths_of_folder(c, e.parent) path
         where hides_within(c, path) and (select is_folder(mode) from live_version(c, e.inode));
    end if;
end $$;

create function has_first_commit_of(c caller, _repository bigint, _other bigint) returns boolean language plpgsql stable as $$
begin
    return exists (select from git_commit theirs,
                               lateral (select from git_commit where workspace = c.workspace and repository = _repository
                                                                 and id = theirs.id offset 0) mine
                    where theirs.workspace = c.workspace and theirs.repository = _other and theirs.is_first);
end $$;

-- The folders that a repository's paths start from. In its own, a path that no rule shows counts as hidden. In the
-- rest, such as the work tree that it was cloned from, only one that a hide rule singles out does.
create function git_work_trees(c caller, _repository bigint, _path bytea) returns table (work_tree bytea, is_own boolean)
language plpgsql stable as $$
declare
    places bytea[] := array(select _path union select paths_of_folder(c, _repository));
    place bytea;
    own bytea[] := '{}';
    others bytea[] := array(select path from entry e, paths_of_folder(c, e.parent) path
                             where e.workspace = c.workspace and e.inode = _repository and e.name = '.git');
    linked record;
begin
    foreach place in array places loop
        own := own || case name_in(place) when '.git' then folder_of(place) else place end;
        -- A submodule is named after its path, and need not be checked out.
        if position('/.git/modules/' in place) > 0 then
            own := own || convert_to(replace(subject_of(place, false), '/.git/modules/', '/'), 'LATIN1');
        end if;
    end loop;
    -- Submodules, linked work trees and --separate-git-dir. Merely to start that query costs more than all the rest.
    if exists (select from change where workspace = c.workspace and not is_folder and substring(path from length(path) - 4) = '/.git') then
        for linked in
            select path, pointee !~ '/worktrees/[^/]+$' or in_view(c, path || '/.git'::bytea, false) as is_own
              from (select distinct parent, inode from change
                     where workspace = c.workspace and not is_folder and substring(path from length(path) - 4) = '/.git') gitfile,
                   newest_version(c, gitfile.inode) v, extents_of(c, v, 0, 1) x,
                   paths_of_folder(c, gitfile.parent) path, gitfile_target(path, x.data) pointee, unnest(places) known
             where right(regexp_replace(pointee, '/worktrees/[^/]+$', ''), length(known)) = subject_of(known, false)
        loop
            if linked.is_own then
                own := own || linked.path;
            else
                others := others || linked.path;
            end if;
        end loop;
    end if;
    others := others || array(
        select other.work_tree from git_dirs_with_hides(c) other
         where has_first_commit_of(c, _repository, other.repository) or has_first_commit_of(c, other.repository, _repository));
    return query select distinct path, path = any(own) from unnest(own || others) path
                  where path = any(own) or hides_within(c, path) order by 1;
end $$;
