-- Recording the paths that repositories have tracked. Postgres cannot read git's files, so a client does: one that sees
-- the whole workspace, when a reader waits for it. Any other client may scan only the indexes that its agent wrote.

create function visible_git_dir(c caller, _repository bigint) returns bytea language plpgsql stable as $$
declare
    found_at bytea := (select path from git_dirs_over(c, _repository, 'objects/00/'::bytea || convert_to(repeat('0', 38), 'UTF8'))
                        where repository = _repository);
begin
    if found_at is null or not in_view(c, found_at, true) then
        perform missing();
    end if;
    return found_at;
end $$;

create function is_scanner_alive(r git_repository) returns boolean language sql stable
    return exists (select from lease where workspace = (r).workspace and id = (r).scanner and ended is null
                                       and expires > clock_timestamp());

-- Brings the caller's verdict on a repository up to date.
create function api_judge_git(_secret bytea, _repository bigint) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    path bytea := visible_git_dir(c, _repository);
    reader caller := git_reader(c, _repository, path);
begin
    perform judge_git(reader, _repository, path) where c.rules is not null and reader.rules is not null;
end $$;

-- Asks for a scan up to a commit, by default the latest, of a repository and of those that it may be a clone of.
-- The reply is [that commit, whether it is done, for how many seconds no client has taken the work on].
create function api_request_git_scan(_secret bytea, _repository bigint, _until bigint) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    needed bigint[];
    waited double precision;
begin
    perform visible_git_dir(c, _repository);
    _until := least(_until, c.head);
    needed := array(select _repository union select repository from git_dirs_with_hides(c) order by 1);
    insert into git_repository as r (workspace, inode, wanted, wanted_since)
    select c.workspace, unnest(needed), _until, clock_timestamp()
    on conflict (workspace, inode) do update
       set wanted = _until, wanted_since = case when r.wanted > r.scanned then r.wanted_since else excluded.wanted_since end
     where r.wanted < _until;
    select max(case when is_scanner_alive(r) then 0 else extract(epoch from clock_timestamp() - wanted_since) end) into waited
      from git_repository r where workspace = c.workspace and inode = any(needed) and scanned < _until;
    perform pg_notify(c.channel, 'git') where waited is not null;
    return json_build_array(_until, waited is null, coalesce(waited, 0));
end $$;

-- The repositories that are waited for and that this lease is to scan. It must be able to read every branch's files.
create function api_claim_git_scans(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    claimed bigint[];
begin
    if c.rules is not null then
        return '[]';
    elsif not c.is_owner and exists (select from branch b where workspace = c.workspace and removed is null and not may_enter(c, b)) then
        update git_repository set scanner = null where workspace = c.workspace and scanner = c.lease;
        return '[]';
    end if;
    with taken as (
        update git_repository set scanner = c.lease
         where workspace = c.workspace and inode in (
               select inode from git_repository r
                where workspace = c.workspace and wanted > scanned and (scanner = c.lease or not is_scanner_alive(r)) for no key update skip locked)
        returning inode)
    select array(select inode from taken) into claimed;
    return to_json(claimed);
end $$;

-- The indexes, loose objects, packs, LFS files and pointers to a merge's tree that a repository has had in any tree, and
-- has gained after a commit.
create function git_files(c caller, _repository bigint, _after bigint) returns table (v version, inner_path text, is_recorded boolean)
language sql stable as $$
    with recursive below (inode, branch, path, arrived) as (
        select _repository, 0, ''::text, 0::bigint
        union
        select e.inode, e.branch, b.path || '/' || subject_of(e.name, false), greatest(b.arrived, e.born)
          from below b,
               lateral (select * from entry where parent = b.inode and workspace = c.workspace and died is null
                        union all
                        select * from entry where parent = b.inode and workspace = c.workspace and died is not null
                                              and (c.rules is null or not is_live(c)) and (c.rules is null or died > c.fork_point)) e
         where b.path ~ '^(/worktrees(/[^/]+)?)?$'
            or c.rules is null and b.path ~ '^/objects(/[^/]*incoming-[^/]*)?(/[0-9a-f]{2}|/pack)?$|^/lfs(/objects(/[0-9a-f]{2}){0,2})?$')
    select distinct on (x.content, x.written) x.whole, b.path, is_git_recorded(c, _repository, x.whole)
      from below b,
           lateral (select version as whole, * from version
                     where workspace = c.workspace and branch = b.branch and inode = b.inode offset 0) x
     where (git_file_kind(b.path) = 'index' or b.path ~ '^/objects/(.*/)?([0-9a-f]{2}/[0-9a-f]{38}([0-9a-f]{24})?|pack/[^/]+\.pack)$'
            or b.path ~ '^/lfs/objects/../../[0-9a-f]{64}$' or c.rules is null and b.path ~ '^/(worktrees/[^/]+/)?AUTO_MERGE$')
       and greatest(b.arrived, x.born) > _after and is_file(x.mode) and x.size > 0 and not x.forgotten
       and (c.rules is null or (x.died is null or x.died > c.fork_point) and is_own_file(c, x.whole))
     order by x.content, x.written, x.died desc
$$;

-- [the latest commit, the files as [stat, path in the git directory]]. A first scan is spared the recorded ones that are gone.
create function api_git_files(_secret bytea, _repository bigint, _after bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    perform visible_git_dir(c, _repository);
    return json_build_array(c.head, array(
        select json_build_array(stat_json(v), b64(convert_to(inner_path, 'LATIN1'))) from git_files(c, _repository, _after)
         where not is_recorded or inner_path like '%/sharedindex.%' or c.rules is null and (_after > 0 or (v).died is null)));
end $$;

-- For each [inode, commit], the extents of that version, or null if the caller may not scan it.
create function api_git_extents(_secret bytea, _versions jsonb) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return to_json(array(
        select case when not v.forgotten and may_read_version(c, v) and (c.rules is null or is_own_file(c, v) and exists (
                        select from entry where workspace = c.workspace and inode = v.inode
                                            and git_file_kind('/' || subject_of(name, false)) = 'index'))
                    then extents_json(c, v, 0, v.size) end
          from jsonb_array_elements(_versions) with ordinality given (item, n),
               version_born(c, (item ->> 0)::bigint, (item ->> 1)::bigint) v order by n));
end $$;

-- Adds paths, and then the files, as [content, written], that hold nothing under any other path. Each commit is
-- [id, first parent or null]. `_until` ends a scan of all that the repository had up to that commit.
-- The reply is whether it was taken, which from a narrow client needs an index of its own that is still there.
create function api_record_git_scan(_secret bytea, _repository bigint, _paths jsonb, _files jsonb, _commits jsonb,
                                    _until bigint) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    r git_repository;
    has_grown boolean;
begin
    perform visible_git_dir(c, _repository);
    if c.rules is not null then
        _files := (select jsonb_agg(jsonb_build_array((v).content, (v).written)) from git_files(c, _repository, 0)
                    where jsonb_build_array((v).content, (v).written) in (select jsonb_array_elements(_files)));
        if _files is null then
            return 'false';
        end if;
        _commits := '[]';
        _until := null;
    end if;
    insert into git_repository (workspace, inode) values (c.workspace, _repository) on conflict do nothing;
    select * into r from git_repository where workspace = c.workspace and inode = _repository for no key update;
    insert into git_path select c.workspace, _repository, sha256(path), path, r.generation + 1 from unnest(paths_in(_paths)) path
    on conflict do nothing;
    has_grown := found;
    insert into git_file select c.workspace, _repository, (file ->> 0)::bigint, (file ->> 1)::bigint from jsonb_array_elements(_files) file
    on conflict do nothing;
    with given (id, parent) as (select decode(item ->> 0, 'base64'), decode(item ->> 1, 'base64') from jsonb_array_elements(_commits) item)
    insert into git_commit
    select c.workspace, _repository, g.id, not exists (select from git_commit k where k.workspace = c.workspace
                                                          and k.repository = _repository and k.id = g.parent offset 0) and p.id is null
      from given g left join given p on p.id = g.parent
    on conflict do nothing;
    update git_repository
       set generation = generation + has_grown::integer, scanned = greatest(scanned, least(coalesce(_until, 0), c.head)),
           wanted_since = case when _until is null then wanted_since else clock_timestamp() end
     where workspace = c.workspace and inode = _repository;
    return 'true';
end $$;
