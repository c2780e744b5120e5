-- Stale saves: the policy for them at each path, and the conflicts that they leave.

create function api_set_conflict_rule(_secret bytea, _glob jsonb, _policy text) returns void
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'set what a stale save does');
begin
    delete from conflict_rule where workspace = c.workspace and (glob).source = bytes_of(_glob, 'source');
    insert into conflict_rule (workspace, glob, policy) select c.workspace, glob_in(_glob), _policy where _policy is not null;
    perform audit(c, 'setting', format('on-conflict %s %s', shown(bytes_of(_glob, 'source')), coalesce(_policy, 'removed')));
end $$;

create function api_conflict_rules(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'list what stale saves do');
begin
    return (select coalesce(json_agg(json_build_array(b64((glob).source), policy) order by id), '[]')
              from conflict_rule where workspace = c.workspace);
end $$;

create function document_path(c caller, _document bigint) returns bytea language sql stable
    return visible_path(c, current_version(c, _document));

-- Who changed a document after the commit `_since`, up to the version that a stale save found: the latest first.
-- The caller's agent is among them for what its other runs did.
create function authors_since(c caller, theirs version, _since bigint) returns integer[] language plpgsql stable as $$
begin
    return coalesce((
        select array_agg(agent order by last desc)
          from (select author as agent, max(commit) as last
                  from recent_changes(c, theirs) r, unnest(coalesce(r.writers, array[r.agent])) author
                 where r.commit > _since and (author <> c.agent or r.lease <> c.lease) group by author) others), array[c.agent]);
end $$;

create function open_conflict_on(c caller, _document bigint, _branch integer) returns bigint language sql stable
    return (select id from conflict
             where workspace = (c).workspace and document = _document and branch = _branch
               and outcome = 'conflict' and resolved is null limit 1);

-- A later flush of the same save replaces the earlier one's record, or with no outcome withdraws it.
create function op_stale(c caller, _op jsonb, _inode bigint) returns void language plpgsql as $$
declare
    theirs version := readable_version(c, (_op ->> 'their_inode')::bigint, (_op ->> 'their_version')::bigint);
    saved bigint := (select document from change
                      where workspace = c.workspace and commit = c.head and inode = _inode order by step desc limit 1);
    joined bigint;
begin
    if saved is null then
        perform fail('EINVAL', 'A stale save is recorded only by the commit that makes it.');
    end if;
    delete from conflict where workspace = c.workspace and save = c.save and their_version = theirs.born;
    if _op ->> 'outcome' = 'conflict' then
        -- Another file that was moved over the name takes the name's conflict with it.
        joined := coalesce(open_conflict_on(c, saved, c.branch), open_conflict_on(c, theirs.document, c.branch));
        update conflict set id = joined, document = saved
         where workspace = c.workspace and document = theirs.document and document <> saved and branch = c.branch
           and outcome = 'conflict' and resolved is null;
    end if;
    insert into conflict (workspace, id, save, commit, branch, outcome, reason, document, inode, submitted,
                          their_inode, their_version, their_agents)
    select c.workspace,
           coalesce(joined, case when exists (select from conflict where workspace = c.workspace and id = c.save)
                                 then c.head else c.save end),
           c.save, c.head, c.branch, _op ->> 'outcome', _op ->> 'reason', saved, _inode, bytes_of(_op, 'submitted'),
           theirs.inode, theirs.born, authors_since(c, theirs, coalesce((_op ->> 'since')::bigint, 0))
     where _op ->> 'outcome' is not null;
end $$;

-- A branch's open conflicts go to main with the files that the commit under way has merged.
create function carry_conflicts(c caller, _branch integer) returns void language plpgsql as $$
begin
    update conflict f
       set branch = 0, inode = holder.inode, commit = holder.born,
           id = coalesce(open_conflict_on(c, f.document, 0), f.id)
      from (select distinct document from conflict
             where workspace = c.workspace and branch = _branch and outcome = 'conflict' and resolved is null) carried,
           current_version(on_main(c), carried.document) holder
     where f.workspace = c.workspace and f.branch = _branch and f.outcome = 'conflict' and f.resolved is null
       and f.document = carried.document and holder.inode is not null;
end $$;

create function is_party_to(c caller, f conflict) returns boolean language sql stable
    return (c).agent = any((f).their_agents)
        or (c).agent = (select agent from commit where workspace = (c).workspace and number = (f).save);

-- The version that a stale save found, or null if the caller may not have it.
create function their_side(c caller, f conflict) returns version language plpgsql stable as $$
declare
    theirs version := version_born(c, f.their_inode, f.their_version);
begin
    return case when not theirs.forgotten and may_read_version(c, theirs) then theirs end;
end $$;

-- A conflict by its latest row: [id, commit, path, outcome, reason, resolved, time, agent, other agent, saved, theirs,
-- submitted, overwritten, whether it was merged at all, who resolved it]. `overwritten` has [version, time, agent, other agents, reason]
-- for each row, newest first. Null if it is out of sight, or if it is quiet and those are not wanted.
create function conflict_json(c caller, f conflict, _with_quiet boolean, _with_text boolean) returns json
language plpgsql stable as $$
declare
    ours version := version_born(c, f.inode, f.commit);
    path bytea;
    overwritten json;
begin
    if f.branch = 0 then
        c := on_main(c);
    end if;
    path := document_path(c, ours.document);
    if path is null or not _with_quiet and (ours.quiet or is_quiet(path)) or ours.forgotten or not can_see(c, ours) then
        return null;
    end if;
    select json_agg(json_build_array(
               stat_json(theirs), (select time from commit where workspace = c.workspace and number = x.commit),
               agent_name(c, k.agent),
               array(select agent_name(c, author) from unnest(x.their_agents) author), x.reason)
               order by x.commit desc, x.save desc)
      into overwritten
      from conflict x, their_side(c, x) theirs, commit k
     where x.workspace = c.workspace and x.id = f.id and theirs.inode is not null
       and k.workspace = c.workspace and k.number = x.save;
    return case when overwritten is not null then json_build_array(
        f.id, f.commit, b64(path), f.outcome, f.reason, f.resolved is not null, overwritten -> 0 -> 1,
        overwritten -> 0 -> 2, overwritten -> 0 -> 3 -> 0, stat_json(ours), overwritten -> 0 -> 0,
        case when _with_text then b64(f.submitted) end, overwritten, f.submitted is not null,
        agent_name(c, f.resolved_by)) end;
end $$;

-- One by its id or by any of its saves; or, newest first, the last 1,000 that are `open`, that are open and the
-- caller's `own`, or of `all` outcomes; or the caller's last 10 that were `merged`.
create function api_conflicts(_secret bytea, _id bigint, _which text) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    latest refcursor;
    f conflict;
    done bigint[] := '{}';
    item json;
    items json[] := '{}';
begin
    if _id is not null then
        open latest for
            select * from conflict where workspace = c.workspace and id = coalesce(
                (select id from conflict where workspace = c.workspace and id = _id limit 1),
                (select id from conflict where workspace = c.workspace and save = _id limit 1))
             order by commit desc, save desc limit 1;
    elsif _which in ('open', 'own') then
        open latest for
            select * from (select distinct on (id) * from conflict
                            where workspace = c.workspace and outcome = 'conflict' and resolved is null
                            order by id, commit desc, save desc) x
             where _which = 'open' or exists (select from conflict y where y.workspace = c.workspace and y.id = x.id
                                                                       and is_party_to(c, y))
             order by commit desc, save desc;
    else
        open latest for
            select * from conflict x
             where workspace = c.workspace and (_which = 'all' or outcome = 'merged' and is_party_to(c, x))
             order by save desc, their_version desc;
    end if;
    loop
        fetch latest into f;
        exit when not found;
        continue when f.id = any(done) or not (f.branch = c.branch and c.branch <> 0 or f.branch = 0 and not c.frozen);
        item := conflict_json(c, f, _which = 'all', _id is not null);
        if item is not null then
            items := items || item;
            done := done || f.id;
        end if;
        exit when cardinality(items) = case _which when 'merged' then 10 else 1000 end;
    end loop;
    close latest;
    return to_json(items);
end $$;

create function api_resolve_conflict(_secret bytea, _id bigint) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    found_one json := case when _id is not null then api_conflicts(_secret, _id, 'all') -> 0 end;
    own_id bigint := found_one ->> 0;
begin
    if own_id is null then
        perform fail('ENOENT', format('There is no conflict %s.', _id));
    end if;
    perform require_unpaused(c), require_access(
        case when exists (select from conflict where workspace = c.workspace and id = own_id and branch = 0)
             then on_main(c) else c end, decode(found_one ->> 2, 'base64'), false, level_write());
    -- A repeat after a lost reply is the same agent's.
    if exists (select from conflict where workspace = c.workspace and id = own_id and resolved is not null
                                      and resolved_by is distinct from c.agent) then
        perform fail('EINVAL', format('Conflict %s has already been resolved%s. To change the file, edit it.',
                                      own_id, ' by ' || (found_one ->> 14)));
    end if;
    update conflict set resolved = now(), resolved_by = c.agent where workspace = c.workspace and id = own_id and resolved is null;
end $$;
