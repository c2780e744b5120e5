-- What has been undone. An undo or a restore records which commits it took back from each document that it changed.
-- Everywhere here, `_path` is a row's path, and empty for a stored document.

create function row_path(ch change) returns bytea language sql immutable
    return case when (ch).document < 0 then (ch).path else '' end;

-- A scan by commit would read all of a large commit for each of its files.
create function changes_of(c caller, _document bigint, _path bytea) returns setof change language sql stable as $$
    (select * from change where _document > 0 and document = _document and workspace = c.workspace offset 0)
    union all
    (select * from change where _document < 0 and substring(path for 512) = substring(_path for 512)
                            and workspace = c.workspace and path = _path and document + 0 = _document offset 0)
$$;

create function changes_among(c caller, _document bigint, _path bytea, _commits int8multirange) returns setof change
language sql stable as $$
    select * from changes_of(c, _document, _path) where _commits @> commit and not aside and in_history(c, branch, commit)
$$;

create function single_commit(_commit bigint) returns int8multirange language sql immutable
    return int8multirange(int8range(_commit, _commit, '[]'));

-- Those after a commit that the caller's tree has, newest first. Its proposals will be committed after all of main.
create function reversals_of(c caller, _document bigint, _path bytea, _after bigint) returns setof reversal
language sql stable as $$
    select * from (select * from reversal
                    where document = _document and workspace = c.workspace and sha256(path) = sha256(_path) and commit > _after
                   union all
                   select * from reversal
                    where through = _document and through <> document and workspace = c.workspace and commit > _after) own
     where in_history(c, branch, commit) or branch = c.branch and base is not null
     order by base is not null desc, commit desc
$$;

-- The reversals of a document that have not been undone themselves, newest first.
create function standing_reversals(c caller, _document bigint, _path bytea, _after bigint) returns setof reversal
language plpgsql stable as $$
declare
    r reversal;
    undone int8multirange := '{}';
begin
    for r in select * from reversals_of(c, _document, _path, _after) where document = _document loop
        continue when undone @> r.commit or r.through <> r.document and undone_by(c, r.through, '', r.commit) is not null;
        undone := undone + r.commits;
        return next r;
    end loop;
end $$;

-- The commit that has undone a commit's change to a document, or null.
create function undone_by(c caller, _document bigint, _path bytea, _commit bigint) returns bigint
language plpgsql stable as $$
begin
    return (select min(commit) from standing_reversals(c, _document, _path, _commit) where commits @> _commit);
end $$;

-- The commits that an undo of a selection must pass over: those that are undone and will stay so, and each selected
-- undo that only took back selected work, since to reverse it would bring that work back.
create function spent_commits(c caller, s selection, _document bigint, _path bytea) returns int8multirange
language plpgsql stable as $$
declare
    r reversal;
    spent int8multirange := '{}';
begin
    for r in select * from reversals_of(c, _document, _path, s.after) loop
        continue when spent @> r.commit
                   or r.through <> _document and undone_by(c, r.through, '', r.commit) is not null;
        -- An inverted selection asks what else has happened in its range, and there an undo within it is no work.
        continue when has_selected(c, s, r.through, _path, single_commit(r.commit), true) and not (
            r.exact and lower(r.commits) > s.after
            and (s.inverted or not has_selected(c, s, r.document, _path, r.commits, false)));
        spent := spent + single_commit(r.commit) + case when r.document = _document then r.commits else '{}' end;
    end loop;
    return spent;
end $$;

-- Whether any of these commits' changes to a document is in the selection; or, without `_selected`, is not.
create function has_selected(c caller, s selection, _document bigint, _path bytea, _commits int8multirange,
                             _selected boolean) returns boolean language sql stable
    return exists (select from changes_among(c, _document, _path, _commits) ch, commit k
                    where k.workspace = (c).workspace and k.number = ch.commit
                      and _selected = (k.number between (s).after + 1 and (s).until and is_selected_change(s, k, ch)));

-- [commit, whether it did only that to this document, the ranges that it took back as [first, last]], newest first.
create function reversals_json(c caller, _document bigint) returns json language sql stable
    return (select coalesce(json_agg(json_build_array(commit, exact and through = document, array(
                       select array[lower(span), upper(span) - 1] from unnest(commits) span))), '[]')
              from reversals_of(c, _document, '', 0));

-- Follows the ops that take changes back. Each item is [document, through, a row's path, ranges of commits as
-- [first, last], whether their renames are taken back too]. It counts only if this commit has changed `through`.
create function op_reverse(c caller, _op jsonb) returns void language plpgsql as $$
declare
    item jsonb;
    r reversal;
    made change;
begin
    for item in select jsonb_array_elements(_op -> 'items') loop
        r.document := item ->> 0;
        r.through := item ->> 1;
        r.path := decode(item ->> 2, 'base64');
        select * into made from changes_of(c, r.through, r.path) where commit = c.head limit 1;
        continue when not found or r.through <> r.document and not (r.through > 0 and exists (
            select from changes_of(c, r.document, '') where parent = made.parent and name_in(path) = name_in(made.path)));
        select range_agg(int8range((span ->> 0)::bigint, (span ->> 1)::bigint, '[]')) * int8multirange(int8range(1, c.head))
          into r.commits from jsonb_array_elements(item -> 3) span;
        if not (item ->> 4)::boolean then
            r.commits := r.commits - (
                select coalesce(range_agg(int8range(commit, commit, '[]')), '{}') from changes_among(c, r.document, r.path, r.commits)
                 where kind = 'rename' and replaced is null);
        end if;
        insert into reversal (workspace, commit, branch, document, path, commits, through, base)
        select c.workspace, c.head, made.branch, r.document, r.path,
               r.commits * int8multirange(int8range(min(commit), max(commit), '[]')), r.through,
               case when made.branch <> 0 then least(c.fork_point, c.head - 1) end
          from changes_among(c, r.document, r.path, r.commits) having count(*) > 0;
    end loop;
end $$;

-- Makes what a branch had undone of main, up to its commit `_until`, the work of the merge or approval that is being
-- committed. Null `_documents` are all.
create function carry_reversals(c caller, b branch, _until bigint, _documents bigint[]) returns void
language plpgsql as $$
declare
    layer caller := in_branch(c, b);
    own record;
    standing reversal[];
begin
    for own in select document, through, min(base) as base from reversal
                where branch = b.id and workspace = c.workspace and base is not null and commit <= _until
                  and (_documents is null or through in (select unnest(_documents)))
                group by 1, 2
    loop
        standing := array(select r from standing_reversals(layer, own.document, '', 0) r
                           where branch = b.id and base is not null and commit <= _until and through = own.through);
        insert into reversal (workspace, commit, branch, document, commits, through, exact)
        select c.workspace, c.head, 0, own.document, commits, own.through, not exists (
                   select from changes_of(c, own.through, '') ch
                    where branch = b.id and not aside and commit <= _until
                      and commit > coalesce(b.forked_at, (select base from drafted
                                                           where workspace = c.workspace and branch = b.id and inode = ch.inode), own.base)
                      and not exists (select from unnest(standing) r where r.commit = ch.commit or r.commits @> ch.commit))
          from (select range_agg(commits * int8multirange(int8range(0, base, '[]'))) as commits from unnest(standing)) taken
         where not isempty(commits)
           and exists (select from changes_of(c, own.through, '') where commit = c.head);
        update reversal set base = null
         where document = own.document and workspace = c.workspace and branch + 0 = b.id and through + 0 = own.through
           and commit <= _until;
    end loop;
end $$;
