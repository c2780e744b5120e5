-- Closing a git directory to a view that hides a path which the repository has ever tracked.
--
-- The names at its top and its HEAD stay readable. Without them git would take it for no repository, and use the one above.

-- The caller with the rules that count for a repository: all but the local ones, which keep no secret. Its rules are
-- null if they can hide nothing of it, or if a `git` rule allows it.
create function git_reader(c caller, _repository bigint, _path bytea) returns caller language plpgsql stable as $$
declare
    a agent;
begin
    select * into a from agent where workspace = c.workspace and id = c.agent;
    c.rules := array(select row(access, glob)::rule from expanded_rules(a) where access >= level_hide());
    if exists (select from expanded_rules(a) where access = level_git() and matches(glob, _path, subject_of(_path, true)))
       or not exists (select from git_work_trees(c, _repository, _path) tree
                       where not tree.is_own
                          or exists (select from unnest(access_signature(c, tree.work_tree)) part where level_of(part) = level_hide()))
          and not exists (select from git_dirs_with_hides(c))
    then
        c.rules := null;
    end if;
    return c;
end $$;

-- The cached verdict for a reader, or one that has yet to look at any path.
create function cached_git_verdict(c caller, _repository bigint, _path bytea) returns git_verdict language plpgsql stable as $$
declare
    digest text := md5(c.rules::text || array(select tree from git_work_trees(c, _repository, _path) tree)::text);
    verdict git_verdict;
begin
    select * into verdict from git_verdict where workspace = c.workspace and repository = _repository and basis = digest;
    return case when found then verdict else row(c.workspace, _repository, digest, 0, false)::git_verdict end;
end $$;

-- Brings a reader's verdict up to date, and returns whether the repository is closed to it.
create function judge_git(c caller, _repository bigint, _path bytea) returns boolean language plpgsql as $$
declare
    verdict git_verdict := cached_git_verdict(c, _repository, _path);
    latest integer := (select generation from git_repository where workspace = c.workspace and inode = _repository);
    tree record;
    reader caller := c;
begin
    if not verdict.is_closed and verdict.generation < latest then
        for tree in select * from git_work_trees(c, _repository, _path) loop
            reader.rules := case when tree.is_own then c.rules else owners_rules() || array(
                select r from unnest(c.rules) r
                 where r.access > level_hide() or not matches(r.glob, tree.work_tree, subject_of(tree.work_tree, true))) end;
            verdict.is_closed := verdict.is_closed or exists (
                select from git_path
                 where repository = _repository and generation > verdict.generation and workspace = c.workspace
                   and not in_view(reader, tree.work_tree || '/'::bytea || rtrim(path, '/'::bytea), path like '%/'));
        end loop;
        insert into git_verdict values (c.workspace, _repository, verdict.basis, latest, verdict.is_closed)
        on conflict (workspace, repository, basis) do update
           set generation = greatest(git_verdict.generation, latest), is_closed = git_verdict.is_closed or excluded.is_closed;
    end if;
    return verdict.is_closed;
end $$;

-- `_reason` is closed, or else unscanned, which asks the client to have the repository scanned and to try again.
create function refuse_git(c caller, _repository bigint, _path bytea, _reason text) returns void language plpgsql stable as $$
declare
    rule text := 'git:' || shown(convert_to(literal_glob(_path), 'LATIN1'));
    remedy text := format('The owner can allow all that it holds, hidden files too, with: mountctl agent grant %s %s', c.name,
                          case when rule ~ '^[A-Za-z0-9:/._-]+$' then rule else '''' || replace(rule, '''', '''\''''') || '''' end);
begin
    if _reason = 'closed' then
        perform fail('closed', format('%s is closed to %s: the repository has tracked a path that is outside your view. %s',
                                      shown(_path), c.name, remedy), _path);
    end if;
    perform fail('unscanned', format('%s: not read: this part of the repository belongs to no known path, so it might be '
                                     'outside your view. Try again once it has been committed, or drop what is '
                                     'unreachable with git gc --prune=now. %s', shown(_path), remedy),
                 convert_to(_repository::text, 'UTF8') || _path);
end $$;

-- Whether the caller's agent alone made a file, and so has had its bytes.
create function is_own_file(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return coalesce((select bool_and(k.agent = c.agent and k.writers is null) from change ch, commit k
                      where ch.document = v.document and ch.workspace = c.workspace and ch.inode = v.inode and ch.commit <= v.born
                        and k.workspace = c.workspace and k.number = ch.commit), false);
end $$;

-- Whether it did so under its present view.
create function is_own_in_view(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return v.written > (select view_since from agent where workspace = c.workspace and id = c.agent) and is_own_file(c, v);
end $$;

create function is_git_recorded(c caller, _repository bigint, v version) returns boolean language plpgsql stable as $$
begin
    return exists (select from git_file where workspace = c.workspace and repository = _repository
                                          and content = v.content and written = v.written);
end $$;

-- Whether the repositories that any other may be a clone of have been scanned up to a commit.
create function are_originals_scanned(c caller, _commit bigint) returns boolean language sql stable
    return not exists (select from git_dirs_with_hides(c) other
                         left join git_repository o on o.workspace = (c).workspace and o.inode = other.repository
                        where coalesce(o.scanned, 0) < _commit);

-- Whether the paths that a file could give away have been recorded. An agent's own files under its present view need
-- no scan, but its index does: a clone from elsewhere may track what it could not check out.
create function is_git_scanned(c caller, _repository bigint, v version, _kind text) returns boolean language plpgsql stable as $$
declare
    index version;
begin
    if is_own_in_view(c, v) then
        index := case when _kind = 'index' then v else child(c, _repository, 'index') end;
        if coalesce(index.size, 0) = 0 or is_git_recorded(c, _repository, index) or not is_own_file(c, index) then
            return true;
        end if;
    end if;
    return case _kind when 'other' then exists (select from git_repository where workspace = c.workspace and inode = _repository
                                                                             and scanned >= v.born)
                      else is_git_recorded(c, _repository, v) end
       and are_originals_scanned(c, v.born);
end $$;

-- Why the caller may not have a version's bytes, with the git directory that is the cause. No row if it may.
create function git_obstacle(c caller, v version) returns table (repository bigint, path bytea, reason text)
language plpgsql stable as $$
declare
    named record;
    dir record;
    reader caller;
    verdict git_verdict;
    kind text;
begin
    if c.rules is null or is_file(v.mode) is not true or not may_have_git(c) then
        return;
    end if;
    for named in select e.parent, e.name from entry e
                  where e.workspace = c.workspace and e.inode = v.inode and e.branch = v.branch and e.born <= v.born
                    and (e.died is null or e.died > v.born)
                 union
                 -- A version that only a request still names has no entry.
                 select ch.parent, name_in(ch.path) from change ch
                  where v.branch < 0 and ch.workspace = c.workspace and ch.commit = v.born and ch.inode = v.inode
    loop
        for dir in select * from git_dirs_over(c, named.parent, named.name) loop
            kind := git_file_kind(dir.inner_path);
            -- A local clone shares its objects by hard links, and answers for its own names.
            exit when kind = 'head' or v.nlink > 1 and c.branch = v.branch and not c.frozen and v.died is null
                                       and not in_view(c, dir.path || convert_to(dir.inner_path, 'LATIN1'), false);
            reader := git_reader(c, dir.repository, dir.path);
            continue when reader.rules is null;
            verdict := cached_git_verdict(reader, dir.repository, dir.path);
            if verdict.is_closed
               or verdict.generation < (select generation from git_repository where workspace = c.workspace and inode = dir.repository)
               or v.size > 0 and not is_git_scanned(reader, dir.repository, v, kind)
            then
                return query select dir.repository, dir.path, case when verdict.is_closed then 'closed' else 'unscanned' end;
                return;
            end if;
        end loop;
    end loop;
end $$;

create function is_withheld_by_git(c caller, v version) returns boolean language sql stable
    return (c).rules is not null and exists (select from git_obstacle(c, v));

-- Why the caller may not have names in a folder beneath a git directory, where they are those of branches, submodules
-- and objects. `_commits` last changed what the names stand for. The agent's own, under its present view, need no scan.
create function git_names_obstacle(c caller, _folder bigint, _commits bigint[])
returns table (repository bigint, path bytea, reason text) language plpgsql stable as $$
declare
    dir record;
    reader caller;
    verdict git_verdict;
    latest bigint;
begin
    if c.rules is null or not may_be_in_git_dir(c, _folder) then
        return;
    end if;
    select max(k.number) into latest from commit k, agent a
     where k.workspace = c.workspace and k.number = any(_commits) and a.workspace = c.workspace and a.id = c.agent
       and (k.agent <> c.agent or k.writers is not null or k.number <= a.view_since);
    for dir in select * from git_dirs_over(c, _folder, '') d where d.repository <> _folder loop
        continue when latest is null and not exists (
            select from git_verdict k where k.workspace = c.workspace and k.repository = dir.repository and k.is_closed);
        reader := git_reader(c, dir.repository, dir.path);
        continue when reader.rules is null;
        verdict := cached_git_verdict(reader, dir.repository, dir.path);
        if verdict.is_closed or latest is not null and not (are_originals_scanned(reader, latest) and exists (
               select from git_repository where workspace = c.workspace and inode = dir.repository
                                            and scanned >= latest and generation <= verdict.generation))
        then
            return query select dir.repository, dir.path, case when verdict.is_closed then 'closed' else 'unscanned' end;
            return;
        end if;
    end loop;
end $$;

-- False for a closed git directory. It asks for a scan where that must decide.
create function shows_git_names(c caller, _folder bigint, _commits bigint[]) returns boolean language plpgsql stable as $$
declare
    obstacle record;
begin
    select * into obstacle from git_names_obstacle(c, _folder, _commits);
    if obstacle.reason = 'unscanned' then
        perform refuse_git(c, obstacle.repository, obstacle.path, obstacle.reason);
    end if;
    return obstacle.reason is null;
end $$;

create function shows_git_names_of(c caller, v version) returns boolean language plpgsql stable as $$
begin
    if c.rules is null or not may_have_git(c) then
        return true;
    end if;
    return not exists (select from names_of(c, v, v.born) where not shows_git_names(c, parent, array[v.born]));
end $$;

create function require_git_readable(c caller, v version) returns version language plpgsql stable as $$
begin
    if c.rules is not null then
        perform refuse_git(c, repository, path, reason) from git_obstacle(c, v);
    end if;
    return v;
end $$;

-- Refuses a commit that has changed a closed git directory, or has given a new name to bytes that are withheld.
create function require_git_writable(c caller) returns void language plpgsql as $$
declare
    dir record;
    reader caller;
    ch change;
begin
    for dir in select distinct d.repository, d.path
                 from (select distinct unnest(array[parent, old_parent, case when is_folder and kind <> 'create' then inode end])
                         from change where workspace = c.workspace and commit = c.head and document > 0) changed (folder),
                      git_dirs_over(c, folder, '') d
                where folder is not null
    loop
        reader := git_reader(c, dir.repository, dir.path);
        if reader.rules is not null and judge_git(reader, dir.repository, dir.path) then
            perform refuse_git(c, dir.repository, dir.path, 'closed');
        end if;
    end loop;
    for ch in select * from change where workspace = c.workspace and commit = c.head and document > 0
                                     and (kind = 'rename' or kind = 'create' and not is_folder) loop
        -- No scan can see an index before it is in place. So for the agent's own, it is the replaced one that must be recorded.
        perform require_git_readable(c, case when name_in(ch.path) = 'index' and is_own_in_view(c, v)
                                             then (select old from version_at(c, ch.replaced, c.head - 1) old) else v end)
           from version_at(c, ch.inode, c.head - 1) v where not ch.is_folder;
        perform fail('EXDEV', format('%s: not moved out of its place in a repository. Use mv, which copies instead.',
                                     shown(ch.old_path)), ch.old_path)
           from git_dirs_over(c, ch.old_parent, name_in(ch.old_path)) d
          where ch.is_folder and (git_reader(c, d.repository, d.path)).rules is not null
            and (d.inner_path ~ '^/objects(/|$)' or d.repository not in (select repository from git_dirs_over(c, ch.parent, '')));
    end loop;
end $$;
