-- Sources. Their data stays outside; here are their settings and secrets, the record of what was changed in them,
-- and the changes that wait in a branch or a request.

create function holds_source(c caller, _folder bytea) returns boolean language sql stable
    return exists (select from source where workspace = (c).workspace and removed is null and is_within(path, _folder));

create function is_in_source(c caller, _path bytea) returns boolean language sql stable
    return exists (select from source where workspace = (c).workspace and removed is null and is_within(_path, path));

create function source_holding(c caller, _path bytea) returns source language sql stable
    return (select s from source s where workspace = (c).workspace and removed is null and is_within(_path, path));

create function is_source_folder(s source) returns boolean language sql immutable
    return not (s).settings ?| '{query,snapshot}';

-- Where rows are guarded by row security, the record of a change is for the owner and the agent who made it.
create function may_see_rows_of(c caller, _source integer, _writer integer) returns boolean language sql stable
    return (c).is_owner or (c).agent = _writer
        or (select not settings ? 'role' from source where workspace = (c).workspace and id = _source);

-- The sources in the caller's view, as [id, path, settings, secret, refreshed, problem]. A scheduled query is
-- read from the tree, so only the owner gets its secret.
create function api_sources(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(
                       s.id, b64(s.path), s.settings,
                       case when c.is_owner or is_source_folder(s) or not s.settings ? 'every' then coalesce(s.secret, (
                           select p.secret from source p where p.workspace = c.workspace and p.id = s.parent)) end,
                       s.refreshed, s.problem) order by s.path), '[]')
              from source s
             where s.workspace = c.workspace and s.removed is null and in_view(c, s.path, is_source_folder(s)));
end $$;

-- A change is applied as the agent who wrote it, by whoever merges it.
create function api_claims(_secret bytea, _name text) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return coalesce((select claims from agent where workspace = c.workspace and name = _name
                      order by removed desc nulls first limit 1), '{}');
end $$;

create function announce_sources(c caller, _what text, _path bytea) returns void language plpgsql as $$
begin
    update agent set view_number = view_number + 1, view_since = c.head where workspace = c.workspace;
    perform pg_notify(c.channel, 'leases'), audit(c, 'source', _what, _path);
end $$;

create function mark_source(c caller, v version, _source integer) returns void language plpgsql as $$
begin
    perform require_owner(c, 'manage sources'), require_main_alone(c);
    v.source := _source;
    perform supersede(c, v), record_change(c, 0, 'set', n.parent, n.path, v) from names_of(c, v, c.head) n;
end $$;

create function op_attach(c caller, _op jsonb, _inode bigint) returns void language plpgsql as $$
declare
    v version := visible_version(c, _inode, c.head);
    place bytea := visible_path(c, v);
    number integer;
begin
    perform require_owner(c, 'manage sources');
    if v.source is not null or v.died is not null or v.inode = 1 or v.nlink > 1 then
        perform fail('EEXIST', format('%s cannot show a source. Choose a new path.', shown(place)));
    end if;
    perform require_empty(c, v, place), require_current_key(_op ->> 'secret');
    insert into source (workspace, id, path, settings, secret, parent)
    select c.workspace, coalesce(max(id), 0) + 1, place, _op -> 'settings', _op ->> 'secret',
           (_op ->> 'secret_of')::integer
      from source where workspace = c.workspace
    returning id into number;
    perform mark_source(c, v, number), announce_sources(c, 'added ' || (_op -> 'settings')::text, place);
end $$;

create function op_detach(c caller, _inode bigint) returns void language plpgsql as $$
declare
    v version := visible_version(c, _inode, c.head);
    s source;
begin
    perform mark_source(c, v, null), require_current_key();
    select * into s from source where workspace = c.workspace and id = v.source;
    update source set secret = s.secret, parent = null where workspace = c.workspace and parent = s.id and removed is null;
    update source set removed = now(), secret = null where workspace = c.workspace and id = s.id;
    delete from outside_change where workspace = c.workspace and branch < 0 and source = s.id;
    perform announce_sources(c, 'removed', s.path);
end $$;

-- A null secret stays as it is.
create function api_set_source(_secret bytea, _id integer, _settings jsonb, _its_secret text) returns void
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'manage sources');
    s source;
begin
    perform require_current_key(_its_secret);
    update source set settings = _settings, secret = coalesce(_its_secret, secret)
     where workspace = c.workspace and id = _id and removed is null returning * into s;
    if found then
        perform announce_sources(c, format('changed%s: %s', case when _its_secret is not null then ', with its secret' end,
                                           _settings), s.path);
    end if;
end $$;

-- With `_if_due`, only once its interval has passed, so that one worker among many goes on. Answers whether it did.
create function api_note_refresh(_secret bytea, _id integer, _problem text, _if_due boolean) returns json
language plpgsql as $$
declare
    c caller := require_owner(authenticate(_secret), 'refresh sources');
begin
    update source set refreshed = case when _if_due then clock_timestamp() else coalesce(refreshed, now()) end,
                      problem = case when _if_due then problem else left(_problem, 4096) end
     where workspace = c.workspace and id = _id and (not _if_due or refreshed is null
        or refreshed + make_interval(secs => (settings ->> 'every')::float) <= clock_timestamp());
    return to_json(found);
end $$;

-- `_through` is the file that is being written, which for a row may be its whole table.
create function require_outside_change(c caller, _source integer, _path bytea, _through bytea, _needed integer)
returns void language plpgsql stable as $$
begin
    if not exists (select from source s
                    where workspace = c.workspace and id = _source and removed is null and is_source_folder(s)
                      and is_within(_path, path) and is_within(_through, path) and in_view(c, path, true)) then
        perform fail('ESTALE', 'The source has been removed. See mountctl source list.');
    elsif length(_path) > 4096 then
        perform fail('ENAMETOOLONG', 'A path has at most 4,096 bytes. Use a shorter one.');
    end if;
    perform require_changeable(c), require_access(c, _through, false, _needed);
    if c.holds_exist and c.branch = 0 then
        perform require_unheld(c, _path);
    end if;
end $$;

-- Refuses what recording or staging the change would refuse. Answers what a save of `_base` is checked against.
create function api_check_outside(_secret bytea, _source integer, _path bytea, _needed integer, _staged boolean,
                                  _base bytea, _with_writers boolean)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    perform require_outside_change(case when _staged or c.frozen then c else on_main(c) end, _source, _path, _path, _needed);
    return source_base_json(c, _source, _base, _with_writers);
end $$;

create function outside_change_in(c caller, _op jsonb) returns outside_change language plpgsql as $$
declare
    o outside_change := row(c.workspace, c.branch, null, (_op ->> 'source')::integer, c.head, null, c.agent,
                            bytes_of(_op, 'path'), bytes_of(_op, 'before'), bytes_of(_op, 'after'), null, null,
                            null, _op ? 'kind');
begin
    if _op ->> 'kind' <> 'append' then
        perform fail('EINVAL', 'That is no kind of change.');
    elsif o.before is not distinct from o.after and c.branch <> 0 then
        perform require_outside_change(c, o.source, o.path, o.path, level_read());
    else
        perform require_outside_change(c, o.source, o.path, coalesce(bytes_of(_op, 'through'), o.path),
                                       case when o.before is null or o.after is not null and o.is_append then level_append()
                                            else level_write() end);
    end if;
    return o;
end $$;

create function log_outside_change(c caller, o outside_change) returns void language sql as $$
    insert into change (workspace, commit, step, part, kind, path, parent, inode, document, is_folder, quiet, branch)
    values (c.workspace, c.head, c.op_number, 0,
            case when o.is_append then 'append' when o.before is null then 'create' when o.after is null then 'remove' else 'write' end,
            o.path, 0, 0, -o.source, false, false, c.branch)
$$;

create function with_kept(c caller, o outside_change, _op jsonb) returns outside_change language plpgsql as $$
declare
    named integer;
begin
    if _op ? 'kept' then
        o.kept_blocks := array(select (item ->> 0)::uuid from jsonb_array_elements(_op -> 'kept' -> 0) item);
        o.kept_tail := decode(_op -> 'kept' ->> 1, 'base64');
        -- Naming another lease's block would be a way to read it.
        update block set used = true where workspace = c.workspace and id = any(o.kept_blocks) and lease = c.lease and not doomed;
        get diagnostics named = row_count;
        if named <> cardinality(o.kept_blocks) or o.kept_tail is null then
            perform fail('EINVAL', 'A change may keep only blocks that its own lease uploaded, and that gc has not removed '
                                   'since. Write the file again.');
        end if;
    end if;
    return o;
end $$;

create function op_record(c caller, _op jsonb) returns void language plpgsql as $$
declare
    o outside_change;
    pending outside_change;
begin
    if c.frozen then
        perform fail('EINVAL', 'In a branch, a change to a source can only wait for the merge.');
    end if;
    o := with_kept(c, outside_change_in(on_main(c), _op), _op);
    if _op ? 'turn' then
        perform end_turn(c, o.path, (_op ->> 'turn')::bigint);
    end if;
    if _op ? 'pending' then
        select * into pending from outside_change
         where workspace = c.workspace and branch in (0, -c.lease) and id = (_op ->> 'pending')::bigint
           and path = o.path and agent = c.agent;
        -- Another client has resolved it meanwhile.
        if pending.branch = 0 then
            return;
        end if;
    end if;
    perform log_outside_change(on_main(c), o);
    if pending.id is null then
        insert into outside_change (workspace, branch, source, commit, agent, path, before, after, kept_blocks, kept_tail)
        values (o.workspace, 0, o.source, o.commit, o.agent, o.path, o.before, o.after, o.kept_blocks, o.kept_tail);
    else
        pending.after := o.after;
        perform move_to_log(c, pending);
    end if;
end $$;

-- The first `before` stays, since that is what the merge checks; and a read does not replace a change.
create function op_stage(c caller, _op jsonb) returns void language plpgsql as $$
declare
    o outside_change;
    earlier outside_change;
begin
    if c.branch = 0 or _op ? 'kind' then
        perform fail('EINVAL', 'A change to a source can wait only in a branch or a request.');
    end if;
    o := outside_change_in(c, _op);
    if o.before is distinct from o.after then
        perform log_outside_change(c, o);
    end if;
    select * into earlier from outside_change
     where workspace = c.workspace and branch = c.branch and sha256(path) = sha256(o.path) and branch <> 0;
    if not c.frozen then
        o.request := coalesce(earlier.request, gathering_request(c), add_request(c, c.branch, false));
        update request set revision = revision + 1, written = c.head, state = 'open'
         where workspace = c.workspace and id = o.request and written <> c.head;
    end if;
    if earlier.id is not null and o.before is not distinct from o.after then
        return;
    elsif earlier.before is distinct from earlier.after then
        if not may_see_rows_of(c, earlier.source, earlier.agent) then
            perform fail('EACCES', format('%s has another agent''s change in this branch, under row security. '
                                          'Use a branch of your own.', shown(o.path)), o.path);
        end if;
        update outside_change set after = o.after, commit = o.commit, agent = o.agent
         where workspace = c.workspace and branch = c.branch and id = earlier.id;
    else
        -- Changes are applied in the order of their ids, and this is the path's first.
        delete from outside_change where workspace = c.workspace and branch = c.branch and id = earlier.id;
        insert into outside_change (workspace, branch, source, commit, request, agent, path, before, after)
        values (o.workspace, o.branch, o.source, o.commit, o.request, o.agent, o.path,
                case when c.frozen and earlier.before is not null and o.before is not null then earlier.before else o.before end,
                o.after);
    end if;
end $$;

create function staged_changes(c caller, _branch integer, _request integer) returns setof request_change
language sql stable as $$
    select workspace, request, 0::bigint, -id, null::bigint, null::bigint,
           case when before is not null then jsonb_build_array(jsonb_build_array(0, b64(path))) end,
           null::bigint, null::bigint,
           case when after is not null then jsonb_build_array(jsonb_build_array(0, b64(path))) end,
           array[agent], null::text, source, before, after
      from outside_change
     where workspace = c.workspace and branch = _branch and (_request is null or request = _request)
     order by id
$$;

-- A state like a file's, whose bytes come with it. `_side` gives the two sides different stamps.
create function text_state_json(c caller, _spots jsonb, _text bytea, _side integer) returns json language sql stable
    return case when _text is not null and in_view(c, decode(_spots -> 0 ->> 1, 'base64'), false) then
        json_build_array(json_build_array(0, 33188, 1, 0, 0, 0, length(_text), 0, 0, 0, 0, 0, _side), _spots, b64(_text)) end;

create function outside_change_json(c caller, o outside_change) returns json language sql stable
    return json_build_array((o).source, b64((o).path), b64((o).before), b64((o).after), agent_name(c, (o).agent));

-- What waits in the caller's tree, under a path.
create function api_staged(_secret bytea, _path bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(outside_change_json(c, o) order by id), '[]') from outside_change o
             where workspace = c.workspace and branch = c.branch and branch <> 0 and is_within(path, _path)
               and before is distinct from after and in_view(c, path, false) and may_see_rows_of(c, source, agent));
end $$;

-- What the selected commits changed in sources under a path, oldest first. Each also has its commit, whether an
-- undo of the selection must pass it over, and its number for `api_kept` or 0.
create function api_outside_changes(_secret bytea, _selection jsonb, _path bytea) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    s selection := selection_in(c, _selection);
    o outside_change;
    k commit;
    items json[] := '{}';
begin
    for o in select * from outside_change
              where commit > s.after and commit <= s.until and workspace = c.workspace and branch = 0 and not c.frozen
                and is_within(path, _path) and in_view(c, path, false)
              order by commit, id
    loop
        select * into k from commit where workspace = c.workspace and number = o.commit;
        -- A merge of several agents' work says on each change whose it is.
        o.agent := coalesce((select writers[1] from change
                              where workspace = c.workspace and commit = k.number and path = o.path and k.writers is not null
                              limit 1), k.agent);
        if is_selected(s, k) and (s.agents is null or o.agent = any(s.agents))
           and may_see_rows_of(c, o.source, o.agent) then
            items := items || (outside_change_json(c, o)::jsonb
                               || jsonb_build_array(o.commit, spent_commits(c, s, -o.source, o.path) @> o.commit,
                                                    case when o.kept_tail is null then 0 else o.id end))::json;
        end if;
    end loop;
    return to_json(items);
end $$;

-- What is kept with a change that is on record or pending, as [blocks, tail]. Null if that is nothing, or if the change is out of sight.
create function api_kept(_secret bytea, _id bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return coalesce((
        select json_build_array(array(select json_build_array(b.id, b.size, b.checksum)
                                        from unnest(o.kept_blocks) with ordinality k (id, place)
                                        join block b on b.workspace = c.workspace and b.id = k.id order by place),
                                b64(o.kept_tail))
          from outside_change o
         where workspace = c.workspace and branch <= 0 and id = _id and kept_tail is not null and in_view(c, path, false)
           and may_see_rows_of(c, source, agent)), 'null');
end $$;

-- Whether a purge of a path takes what is kept with a change. A load's entry, at TABLE/+rows, may hold any of its table's rows.
create function keeps_part_of(o outside_change, _path bytea) returns boolean language sql stable
    return (o).kept_tail is not null
       and (is_within((o).path, _path)
            or name_in((o).path) = '+rows' and is_within(_path, substring((o).path for length((o).path) - length('/+rows'))));
