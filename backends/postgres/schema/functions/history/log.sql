-- Reading history. A change is visible only if its path then and its document's latest path both are.

-- [kind, path, old path, is a folder, replaced something, quiet, old path is quiet, the commit that has undone it],
-- or null if hidden.
-- A rename with one hidden side looks like a creation or a removal.
create function change_json(c caller, ch change) returns json language plpgsql stable as $$
declare
    now_visible boolean := in_view(c, ch.path, ch.is_folder);
    was_visible boolean := ch.kind = 'rename' and in_view(c, ch.old_path, ch.is_folder);
begin
    if c.rules is not null and ch.document > 0 and may_have_git(c) then
        now_visible := now_visible and not exists (select from git_names_obstacle(c, ch.parent, array[ch.commit]));
        was_visible := was_visible and not exists (select from git_names_obstacle(c, ch.old_parent, array[ch.commit]));
    end if;
    if not (now_visible or was_visible) or not document_visible(c, ch.document)
       or ch.document < 0 and not may_see_rows_of(c, -ch.document::integer, (
            select agent from commit where workspace = c.workspace and number = ch.commit)) then
        return null;
    elsif not now_visible then
        ch.kind := 'remove';
        ch.path := ch.old_path;
        ch.old_path := null;
        ch.replaced := null;
    elsif ch.kind = 'rename' and not was_visible then
        ch.kind := 'create';
        ch.old_path := null;
    end if;
    return json_build_array(ch.kind, b64(ch.path), b64(ch.old_path), ch.is_folder, ch.replaced is not null,
                            ch.quiet or is_quiet(ch.path), ch.quiet or coalesce(is_quiet(ch.old_path), false),
                            case when exists (select from reversal
                                               where document = ch.document and workspace = c.workspace
                                                 and sha256(path) = sha256(row_path(ch)) and commit > ch.commit)
                                 then undone_by(c, ch.document, row_path(ch), ch.commit) end);
end $$;

create function commit_json(c caller, k commit, _changes json) returns json language sql stable
    return json_build_array(
        (k).number, (k).save, agent_name(c, (k).agent), (k).time, (k).message, _changes, run_of(k),
        case when (k).landed_by is not null and (k).agent <> 0 then agent_name(c, (k).landed_by) end, (k).request,
        case when (k).branch <> 0 then (select case kind when 'branch' then 'branch ' || name else kind end
                                          from branch where workspace = (c).workspace and id = (k).branch) end);

-- A path that a folder had between two commits.
create type former_path as (path bytea, after bigint, until bigint);

create function former_paths_of(c caller, _path bytea) returns former_path[] language plpgsql stable as $$
declare
    result former_path[] := '{}';
    until bigint := c.head;
    moved change;
begin
    loop
        select ch.* into moved
          from generate_series(1, length(_path)) n,
               lateral (select * from change
                         where substring(path for 512) = substring(_path for least(n, 512))
                           and workspace = c.workspace and commit + 0 <= until
                           and path = substring(_path for n) and kind = 'rename' and is_folder
                           and in_history(c, branch, commit)
                         order by commit + 0 desc limit 1) ch
         where is_within(_path, substring(_path for n))
         order by ch.commit desc limit 1;
        result := result || row(_path, coalesce(moved.commit, 0), until)::former_path;
        exit when moved.commit is null;
        _path := moved.old_path || substring(_path from length(moved.path) + 1);
        until := moved.commit - 1;
    end loop;
    return result;
end $$;

create function concerns(ch change, _aliases former_path[], _document bigint) returns boolean language sql stable
    return _aliases is null or (ch).document = _document or exists (
        select from unnest(_aliases) a
         where (ch).commit between a.after and a.until
           and (is_within((ch).path, a.path) or is_within((ch).old_path, a.path)));

-- A scan by commit would read all of history.
create function changes_within(c caller, _path bytea) returns setof change language sql stable as $$
    select * from change
     where substring(path for 512) between substring(_path for 512) and substring(_path || '0'::bytea for 512)
       and workspace = c.workspace and is_within(path, _path) offset 0
$$;

create function changes_to(c caller, _document bigint) returns setof change language sql stable as $$
    select * from change where document = _document and workspace = c.workspace offset 0
$$;

create function commits_concerning(c caller, _aliases former_path[], _document bigint) returns setof bigint
language sql stable as $$
    select commit from changes_to(c, _document)
    union
    select ch.commit from unnest(_aliases) a, changes_within(c, a.path) ch where ch.commit between a.after and a.until
    union
    -- What moved out is filed under its new path, but its document was here before.
    select away.commit from unnest(_aliases) a, changes_within(c, a.path) ch, changes_to(c, ch.document) away
     where ch.kind in ('create', 'rename') and ch.document > 0 and is_within(away.old_path, a.path)
$$;

-- Those that changed anything that has stood at a path, or at a folder above it.
create function commits_above(c caller, _path bytea) returns setof bigint language sql stable as $$
    select own.commit
      from generate_series(1, length(_path)) n,
           lateral (select distinct document from change
                     where substring(path for 512) = substring(_path for least(n, 512)) and workspace = c.workspace
                       and path = substring(_path for n) and is_within(_path, path)) above,
           changes_to(c, above.document) own
$$;

-- `_hits` are the commits that concern the path. An import is one save, and its other commits must not be read.
create function save_json(c caller, s selection, _save bigint, _aliases former_path[], _document bigint, _hits bigint[])
returns json language plpgsql stable as $$
begin
    return (select json_agg(commit_json(c, k, seen.changes) order by k.number)
              from commit k,
                   lateral (select json_agg(shown) as changes
                              from (select change_json(c, ch) as shown from change ch
                                     where ch.workspace = c.workspace and ch.commit = k.number
                                       and (s.everywhere or in_history(c, ch.branch, ch.commit))
                                       and concerns(ch, _aliases, _document)
                                     order by ch.step, ch.part) each_change
                             where shown is not null) seen
             where k.save = _save and k.workspace = c.workspace and k.number between s.after + 1 and s.until
               and (_hits is null or k.number = any(_hits)) and seen.changes is not null);
end $$;

-- The document that a path means: the one that is there, or else the last that was.
create function document_at(c caller, _path bytea) returns bigint language sql stable
    return coalesce((resolve(c, _path)).document, (
        select document from change
         where substring(path for 512) = substring(_path for 512) and workspace = (c).workspace and path = _path
           and in_history(c, branch, commit) and document > 0
         order by commit desc limit 1));

-- Up to `_limit` selected saves with a commit before `_before`, newest first, each as its visible commits.
-- The reply is [saves, the `_before` of the next page or null].
create function api_log(_secret bytea, _path bytea, _before bigint, _limit integer, _with_quiet boolean,
                        _selection jsonb) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    s selection := selection_in(c, _selection);
    removals boolean := _selection ? 'removals';
    aliases former_path[];
    followed bigint;
    hits bigint[];
    candidates refcursor;
    k commit;
    seen bigint[] := '{}';
    saves json[] := '{}';
    save json;
begin
    if not c.frozen then
        c := on_main(c);
    end if;
    _before := least(_before, s.until + 1);
    if _path = '' then
        open candidates for select * from commit
                             where workspace = c.workspace and number < _before and number > s.after order by number desc;
    elsif not in_view(c, _path, is_folder_at(c, _path, true)) then
        return '[[], null]';
    else
        aliases := former_paths_of(c, _path);
        followed := document_at(c, _path);
        hits := array(select n from commits_concerning(c, aliases, followed) n
                       where n > s.after and n <= s.until order by n desc);
        open candidates for
            select one.* from (select n from unnest(hits) n where n < _before offset 0) hit,
                 lateral (select * from commit where workspace = c.workspace and number = hit.n offset 0) one;
    end if;
    -- A page that finds little still ends in good time.
    for looked in 1 .. 50000 loop
        fetch candidates into k;
        exit when not found;
        continue when k.save = any(seen) or not is_selected(s, k);
        continue when not exists (
            select from change where workspace = c.workspace and commit = k.number and (_with_quiet or not quiet)
                                 and (s.everywhere or in_history(c, branch, commit)) and (kind = 'remove' or not removals));
        seen := seen[cardinality(seen) - 100:] || k.save;
        save := save_json(c, s, k.save, aliases, followed, hits);
        if save is not null then
            saves := saves || save;
        end if;
        exit when cardinality(saves) >= _limit;
    end loop;
    close candidates;
    return json_build_array(saves, k.number);
end $$;

-- The visible documents that the selected commits changed, and that may have to do with a path.
create function api_changed(_secret bytea, _selection jsonb, _path bytea) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    s selection := selection_in(c, _selection);
    aliases former_path[];
    followed bigint;
    -- Where no folder has ever been, the indexes can name every commit that matters.
    hits bigint[];
begin
    if not c.frozen then
        c := on_main(c);
    end if;
    if _path <> '' then
        aliases := former_paths_of(c, _path);
        followed := document_at(c, _path);
        if not exists (select from unnest(aliases) a, changes_within(c, a.path) ch where ch.is_folder) then
            hits := array(select commits_concerning(c, aliases, followed) union select commits_above(c, _path));
        end if;
    end if;
    return (
        select coalesce(json_agg(document), '[]')
          from (select distinct ch.document
                  from commit k,
                       lateral (select * from change where workspace = c.workspace and commit = k.number offset 0) ch
                 where k.workspace = c.workspace and k.number between s.after + 1 and s.until and is_selected(s, k)
                   and (hits is null or k.number = any(hits)) and is_selected_change(s, k, ch)
                   and in_history(c, ch.branch, ch.commit) and not ch.aside and ch.document > 1
                   and case when _path = '' then true
                            else concerns(ch, aliases, followed)
                              or is_within(_path, ch.path) or is_within(_path, ch.old_path)
                              or is_within(folder_path(c, ch.parent, s.until), _path) end) changed
         where document_visible(c, document));
end $$;

-- The visible commits among the `_limit` after `_after`, oldest first, and the last one looked at.
create function api_commits(_secret bytea, _after bigint, _limit integer) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return json_build_array((
        select coalesce(json_agg(commit_json(c, k, seen.changes) order by k.number), '[]')
          from commit k,
               lateral (select json_agg(shown) as changes
                          from (select change_json(c, ch) as shown from change ch
                                 where ch.workspace = c.workspace and ch.commit = k.number and not ch.quiet
                                   and in_history(c, ch.branch, ch.commit) and (ch.branch <> 0 or not c.frozen)
                                 order by ch.step, ch.part) each_change
                         where shown is not null) seen
         where k.workspace = c.workspace and k.number between _after + 1 and _after + _limit
           and seen.changes is not null
    ), least(c.head, _after + _limit));
end $$;
