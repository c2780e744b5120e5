-- Selecting commits, and the states of documents before and after them, from which a client plans an undo or a restore.

create function require_commit(c caller, _commit bigint) returns void language plpgsql stable as $$
begin
    if _commit not between 0 and c.head then
        perform fail('EINVAL', format('There is no commit %s. The latest is %s.', _commit, c.head));
    end if;
end $$;

create function require_label(_name text) returns void language plpgsql stable as $$
begin
    if (_name ~ '^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$') is not true then
        perform fail('EINVAL', 'A name has up to 63 letters, digits, dots, dashes and underscores.');
    end if;
end $$;

-- The commits after `after` and up to `until`. A null field selects all.
create type selection as (
    after bigint,
    until bigint,
    agents integer[],
    run bigint,
    save bigint,
    -- Those in the range that the rest would leave out.
    inverted boolean,
    -- Branches and proposals too, for the owner's audit.
    everywhere boolean
);

create function selection_in(c caller, _given jsonb) returns selection language plpgsql stable as $$
declare
    s selection := row(coalesce((_given ->> 'after')::bigint, 0), least((_given ->> 'until')::bigint, c.head), null,
                       (_given ->> 'run')::bigint, null, _given ? 'inverted', _given ? 'everywhere' and c.is_owner);
begin
    if _given ? 'agent' then
        s.agents := array(select id from agent where workspace = c.workspace and name = _given ->> 'agent');
        if s.agents = '{}' then
            perform agent_named(c.workspace, _given ->> 'agent');
        end if;
    end if;
    if _given ? 'commit' then
        perform require_commit(c, (_given ->> 'commit')::bigint);
        s.save := coalesce((select save from commit
                             where workspace = c.workspace and number = (_given ->> 'commit')::bigint), 0);
    end if;
    if s.save is not null and not s.inverted then
        s.after := greatest(s.after, s.save - 1);
        s.until := least(s.until, coalesce((select max(number) from commit where save = s.save and workspace = c.workspace), 0));
    end if;
    return s;
end $$;

create function run_of(k commit) returns bigint language plpgsql stable as $$
begin
    return case when k.request is null then k.lease
                else (select lease from request where workspace = k.workspace and id = k.request) end;
end $$;

create function is_selected(s selection, k commit) returns boolean language sql stable
    return (s).inverted <> (((s).agents is null or (k).agent = any((s).agents)
                             or coalesce((k).writers && (s).agents, false))
                            and ((s).run is null or (s).run in ((k).lease, run_of(k)))
                            and ((s).save is null or (k).save = (s).save));

-- In a merge of several agents' work, only an agent's own changes are its.
create function is_selected_change(s selection, k commit, ch change) returns boolean language sql stable
    return case when (ch).writers is null or (s).agents is null or (k).agent = any((s).agents) or (ch).writers && (s).agents
                then is_selected(s, k) else (s).inverted end;

-- Where a version was at a commit, as [its folder's document, path in base64] for each name.
create function locations_of(c caller, v version, _commit bigint) returns jsonb language plpgsql stable as $$
begin
    return (select coalesce(jsonb_agg(jsonb_build_array(
                       (select document from newest_version(c, n.parent)), b64(n.path))), '[]')
              from names_of(c, v, _commit) n where n.path is not null);
end $$;

-- [stat, the spots that the caller can see], or null if there is none. A removed version has its last ones.
create function state_json(c caller, v version, _spots jsonb, _removed boolean default false) returns json
language plpgsql stable as $$
begin
    if v.inode is null then
        return null;
    elsif c.rules is not null and v.inode <> 1 then
        select jsonb_agg(spot) into _spots from jsonb_array_elements(_spots) spot
         where in_view(c, decode(spot ->> 1, 'base64'), is_folder(v.mode));
        if _spots is null or not document_visible(c, v.document) or not shows_git_names_of(c, v) then
            return null;
        end if;
    end if;
    v.died := case when _removed then v.died end;
    return json_build_array(stat_json(v), _spots);
end $$;

create function is_partly_hidden(_state json, _spots jsonb) returns boolean language sql immutable
    return coalesce(json_array_length(_state -> 1), 0) < coalesce(jsonb_array_length(_spots), 0);

-- The state of each document in the caller's tree, or null.
create function api_states(_secret bytea, _documents jsonb) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    document bigint;
    v version;
    states json[] := '{}';
begin
    for document in select jsonb_array_elements_text(_documents) loop
        v := current_version(c, document);
        states := array_append(states, state_json(c, v, locations_of(c, v, coalesce(v.died - 1, c.head)), true));
    end loop;
    return to_json(states);
end $$;

-- [its first commit, state before, state after, whether a part is hidden, its last commit]
create function revision_json(c caller, _document bigint, _first bigint, _last bigint) returns json
language plpgsql stable as $$
declare
    states json[] := '{}';
    hidden boolean := false;
    at bigint;
    tree caller;
    v version;
    spots jsonb;
begin
    foreach at in array array[_first - 1, _last] loop
        tree := case when c.frozen and at > c.fork_point and c.branch <> 0 then c else on_main(c) end;
        v := document_version(tree, _document, at);
        if v.died is not null then
            v := null;
        end if;
        spots := locations_of(tree, v, at);
        states := array_append(states, state_json(c, v, spots));
        hidden := hidden or is_partly_hidden(states[cardinality(states)], spots);
    end loop;
    return json_build_array(_first, states[1], states[2], hidden, _last);
end $$;

-- A revision for each unbroken run of selected commits that are not among `_left_out`, oldest first.
create function revisions_of(c caller, s selection, _document bigint, _left_out int8multirange) returns json[]
language plpgsql stable as $$
declare
    one record;
    first bigint;
    last bigint;
    revisions json[] := '{}';
begin
    if s.agents is null and s.run is null and s.save is null and not s.inverted and isempty(_left_out) then
        return array[revision_json(c, _document, s.after + 1, s.until)];
    end if;
    for one in select ch.commit, (select is_selected_change(s, k, ch) from commit k
                                    where workspace = c.workspace and number = ch.commit) as selected
                  from change ch
                 where document = _document and workspace = c.workspace and commit > s.after and commit <= s.until
                   and not aside and in_history(c, branch, commit)
                 order by ch.commit
    loop
        if one.selected and not _left_out @> one.commit then
            first := coalesce(first, one.commit);
            last := one.commit;
        elsif first is not null then
            revisions := revisions || revision_json(c, _document, first, last);
            first := null;
        end if;
    end loop;
    return case when first is null then revisions else revisions || revision_json(c, _document, first, last) end;
end $$;

-- For each document, [document, its visible revisions]. With `_for_undo` those leave out what is already undone,
-- and there follow the last commit that did more to its bytes than add to them, whether a selected change was also
-- another agent's work, and its reversals.
create function api_revisions(_secret bytea, _selection jsonb, _documents jsonb, _for_undo boolean) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    s selection := selection_in(c, _selection);
    wanted bigint;
    spent int8multirange;
    revisions json[];
    items json[] := '{}';
begin
    for wanted in select jsonb_array_elements_text(_documents) loop
        spent := case when _for_undo then spent_commits(c, s, wanted, '') else '{}' end;
        revisions := array(select r from unnest(revisions_of(c, s, wanted, spent)) r
                            where r ->> 1 is not null or r ->> 2 is not null);
        continue when cardinality(revisions) = 0;
        items := items || json_build_array(wanted, revisions, case when _for_undo then (
            select commit from change
             where document = wanted and workspace = c.workspace and not aside and in_history(c, branch, commit)
               and (kind in ('create', 'write', 'remove') or replaced is not null)
             order by commit desc limit 1) end, _for_undo and s.agents is not null and exists (
            select from change
             where document = wanted and workspace = c.workspace and commit > s.after and commit <= s.until
               and writers && s.agents and not writers <@ s.agents and not spent @> commit),
            case when _for_undo then reversals_json(c, wanted) else '[]' end);
    end loop;
    return to_json(items);
end $$;

-- A document's changes before a commit, newest first, as [commit, agent, time, kind, stat, save]. It ends where the
-- document did not exist or was out of sight.
create function api_timeline(_secret bytea, _document bigint, _before bigint, _limit integer) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    ch change;
    k commit;
    v version;
    items json[] := '{}';
begin
    for ch in select * from change
               where document = _document and workspace = c.workspace and commit < _before and not aside
                 and kind not in ('set', 'remove') and in_history(c, branch, commit) and document_visible(c, _document)
               order by commit desc, step desc
    loop
        continue when ch.commit = k.number;
        exit when not in_view(c, ch.path, ch.is_folder) or cardinality(items) >= _limit;
        select * into k from commit where workspace = c.workspace and number = ch.commit;
        v := version_born(c, ch.inode, ch.commit);
        items := items || json_build_array(k.number, agent_name(c, case cardinality(ch.writers) when 1 then ch.writers[1] else k.agent end),
                                           k.time, ch.kind, stat_json(v), k.save);
    end loop;
    return to_json(items);
end $$;
