-- From commits, requests and the clock to runs. Any number of workers may call these at once.

create function note_request_event(_workspace integer, _request integer, _kind text) returns void language sql as $$
    insert into request_event select _workspace, _request, _kind
     where exists (select from workflow where workspace = _workspace
                                          and spec -> 'triggers' @> jsonb_build_array(jsonb_build_object('kind', _kind)))
    on conflict do nothing
$$;

create function at_commit(c caller, _commit bigint) returns caller language sql immutable
    return in_branch(c, row(null, 0, null, null, _commit, null, null, null, null, null, null, null, null)::branch);

-- What a change did to files, at each path. Moving a folder moves all that is in it.
create function paths_changed(c caller, ch change) returns table (path bytea, kind text, inode bigint, old_path bytea)
language plpgsql stable as $$
begin
    if not ch.is_folder then
        return query select ch.old_path, 'remove', ch.inode, null::bytea where ch.old_path is not null
                     union all
                     select ch.path, ch.kind, ch.inode, ch.old_path;
    elsif exists (select from workflow w, unnest(w.globs) g
                   where workspace = c.workspace and not is_function and (reaches_into(g, ch.path) or reaches_into(g, ch.old_path))) then
        return query select side.* from files_under(at_commit(c, ch.commit), ch.path, null) f,
                            lateral (select ch.old_path || substring(f.path from length(ch.path) + 1)) old (path),
                            lateral (values (old.path, 'remove', f.inode, null), (f.path, 'rename', f.inode, old.path)) side
                      where not f.quiet;
    end if;
end $$;

-- `rm f; cp x f` on one mount is one save. Not so to a workflow that waits for arrivals there and would not hear of a change:
-- to it, that may be the next job under the same name.
create function join_removal(c caller, _workflow bigint, _path bytea, _commit bigint) returns void language plpgsql as $$
begin
    update sighting s set save = k.save from commit removal, commit k
     where s.id = (select id from sighting where workflow = _workflow and sha256(path) = sha256(_path) and last_kind = 'remove'
                    order by last_commit desc limit 1)
       and s.document >= 0 and (k.workspace, k.number) = (c.workspace, _commit)
       and (removal.workspace, removal.number, removal.lease) = (c.workspace, s.last_commit, k.lease)
       and removal.time > k.time - interval '500 ms'
       and not exists (select from sighting where workflow = _workflow and sha256(path) = sha256(_path) and save = k.save)
       and (select bool_or(t ->> 'kind' = 'changed') or not bool_or(t ->> 'kind' = 'created')
              from workflow w, jsonb_array_elements(w.spec -> 'triggers') t
             where w.id = _workflow and t ? 'glob' and matches(glob_in(t -> 'glob'), _path, subject_of(_path, false)));
end $$;

-- An empty new file, and a name that has just been freed, are often the start of a save.
create function follow_commits(c caller) returns void language plpgsql as $$
declare
    since_commit bigint;
    until bigint;
    one record;
begin
    select followed into since_commit from automation where workspace = c.workspace and followed < c.head for no key update skip locked;
    if not found then
        return;
    end if;
    until := least(c.head, since_commit + 1000);
    for one in
        with watched as materialized (select id, since, g from workflow, unnest(globs) g where workspace = c.workspace and not is_function),
        changed as materialized (
            select ch.commit, ch.step, ch.document, p.* from change ch, paths_changed(c, ch) p
             where workspace = c.workspace and commit > since_commit and commit <= until and branch = 0 and not quiet
               and ch.kind <> 'set' and (not is_folder or ch.kind = 'rename') and not is_quiet(p.path))
        select distinct x.*, w.id as workflow, k.save, k.time from changed x, watched w, commit k
         where x.commit > w.since and case when position((w.g).needle in x.path) > 0 then subject_of(x.path, false) ~ (w.g).pattern end
           and k.workspace = c.workspace and k.number = x.commit
         order by x.commit, x.step
    loop
        if one.kind in ('create', 'rename') then
            perform join_removal(c, one.workflow, one.path, one.commit);
        end if;
        insert into sighting (workspace, workflow, save, path, first_commit, last_commit, first_kind, last_kind, inode, document, old_path, due)
        values (c.workspace, one.workflow, one.save, one.path, one.commit, one.commit, one.kind, one.kind, one.inode, one.document, one.old_path,
                one.time + case when one.document > 0 and (one.kind = 'remove' or one.kind = 'create'
                                     and (version_born(c, one.inode, one.commit)).size = 0) then interval '500 ms' else '0' end)
        on conflict (workflow, save, sha256(path)) do update
            set (last_commit, last_kind, inode, due) = (excluded.last_commit, excluded.last_kind, excluded.inode, excluded.due);
    end loop;
    update automation set followed = until where workspace = c.workspace;
end $$;

-- Closing a descriptor commits, and need not be the last close. Only the mount knows, and says so in its heartbeat.
create function is_over(c caller, s sighting, k commit) returns boolean language sql stable
    return not exists (select from commit where save = (s).save and workspace = (c).workspace
                                            and number > (select followed from automation where workspace = (c).workspace))
       and not exists (select from lease l
                        where workspace = (c).workspace and id = (k).lease and mount is not null and step is null and ended is null
                          and expires > clock_timestamp() and (s).document > 0
                          and ((s).inode = any(saving) or saved < (s).last_commit and (k).time > clock_timestamp() - interval '1 minute'));

create function file_at(c caller, _commit bigint, _path bytea) returns json language sql stable
    return (select json_build_array(json_build_array(b64(_path), inode, born, size), content, written)
              from resolve(at_commit(c, _commit), _path) where is_file(mode) and died is null);

-- [id, last commit, path, its workflow's triggers, who saved, whether it came from outside, seconds since, whether there was a
-- file and whether there is one, those two if they are stored, and the one that was moved there].
create function sighting_json(c caller, s sighting, k commit) returns json language plpgsql stable as $$
declare
    before json := case when s.document > 0 then file_at(c, s.first_commit - 1, s.path) end;
    after json := case when s.document > 0 then file_at(c, s.last_commit, s.path) end;
begin
    return json_build_array(
        s.id, s.last_commit, b64(s.path), (select spec -> 'triggers' from workflow where id = s.workflow), agent_name(c, k.agent),
        k.agent = 0, extract(epoch from clock_timestamp() - k.time),
        before is not null or s.document < 0 and s.first_kind <> 'create', after is not null or s.document < 0 and s.last_kind <> 'remove',
        before, after, case when s.old_path is not null then file_at(c, s.first_commit - 1, s.old_path) end);
end $$;

create function start_request_runs(c caller, e request_event) returns void language plpgsql as $$
declare
    r request := (select x from request x where workspace = c.workspace and id = e.request);
    changes request_change[] := array(select x from pending_changes(c, r) x union all select x from request_change x
                                       where workspace = c.workspace and request = r.id and outcome is not null);
    w workflow;
    runner caller;
    seen bytea[];
    started bigint;
    asking step := (select s from step s where id = r.step);
    asker run := run_with(asking);
begin
    for w in select * from workflow where workspace = c.workspace and not is_function
                and spec -> 'triggers' @> jsonb_build_array(jsonb_build_object('kind', e.kind)) and agent_of(c, spec) is not null
    loop
        runner := as_agent(c, agent_of(c, w.spec));
        seen := array(select distinct path from unnest(changes) x, paths_of(x) path
                       where asker.id is null and may_hear_of(runner, path, x.writers[1]) and document_visible(runner, x.document)
                       order by path limit 100);
        -- What a step asks or holds has no paths, and is heard of by those who may see its run.
        continue when seen = '{}' and (asker.id is null or run_visibility(runner, asker) = 0);
        started := start_run(c, w, e.kind, null, jsonb_build_object(
            'REQUEST', r.id::text, 'AGENT', agent_name(c, r.agent),
            -- Its text may hold what the run's agent has read, and passes on to runs that know nothing of who may see it.
            'MESSAGE', case when asker.id is null and not exists (select from provenance where workspace = c.workspace
                                                                     and lease = r.lease and withheld <> '{}')
                              or (is_seen_whole(runner, '') or run_visibility(runner, asker) = 2) and may_see_result(runner, asking)
                                 and not exists (select from provenance where step = asking.id and withheld <> '{}')
                            then coalesce(r.message, '')
                            when asker.id is null then ''
                            else format('%s: %s (run %s)', regexp_replace(shown(name_in(asker.path)), '\.workflow\.ya?ml$', ''),
                                        asking.name, asker.id) end,
            'STATE', case when e.kind = 'opened' then 'open' else replace(r.state, 'merged', 'approved') end,
            'APPROVER', coalesce(agent_name(c, r.approver), ''),
            'PATHS', array_to_string(array(select shown(path) from unnest(seen) path), e'\n')),
            coalesce(r.step, (select step from lease where workspace = c.workspace and id = r.lease)));
        update run set input_writers = array[r.agent] where workspace = c.workspace and id = started;
    end loop;
end $$;

-- A request is opened by its first write, and is given a moment to get its content and its message.
create function due_request_events(c caller) returns setof request_event language sql stable as $$
    select * from request_event where workspace = c.workspace and time < clock_timestamp() - interval '300 ms' order by time, kind desc
$$;

-- [its queue, the sightings whose saves are over, the schedules that are due, seconds until it is worth asking again].
-- Null if the workspace has no workflows.
create function api_triggered(_secret bytea) returns json language plpgsql as $$
declare
    c caller := require_owner(on_main(authenticate(_secret)), 'run workflows');
    s sighting;
    k commit;
    e request_event;
    ripe json[] := '{}';
    pause double precision := 1;
    age double precision;
begin
    if not has_workflows(c.workspace) then
        return 'null';
    end if;
    -- What a crash loses of this is found again.
    perform set_config('synchronous_commit', 'off', true);
    if exists (select from due_request_events(c)) then
        c := on_main(authenticate_locked(_secret));
        for e in select * from due_request_events(c) limit 100 loop
            delete from request_event where (workspace, request, kind) = (e.workspace, e.request, e.kind);
            perform start_request_runs(c, e);
        end loop;
    else
        perform follow_commits(c);
    end if;
    for s in select * from sighting where workspace = c.workspace and due <= clock_timestamp() order by due, id loop
        select * into k from commit where workspace = c.workspace and number = s.last_commit;
        if is_over(c, s, k) then
            ripe := array_append(ripe, sighting_json(c, s, k));
            exit when cardinality(ripe) >= 100;
        else
            age := extract(epoch from clock_timestamp() - k.time);
            pause := least(pause, greatest(age / 4, 0.004));
            -- Heartbeats come by themselves too, and a file may stay open for hours.
            perform pg_notify(c.channel, 'saving ' || k.lease) where age < 1 or random() < 0.1;
        end if;
    end loop;
    return json_build_array(
        c.workspace::text, ripe,
        array(select json_build_array(id, spec, scheduled, clock_timestamp()) from workflow
               where workspace = c.workspace and due <= clock_timestamp()),
        case when exists (select from automation where workspace = c.workspace and followed + 1000 <= c.head) then 0 else pause end);
end $$;

create function has_workflows(_workspace integer) returns boolean language plpgsql stable as $$
begin
    return exists (select from workflow where workspace = _workspace and not is_function and spec is not null)
        or exists (select from run where workspace = _workspace and ended is null);
end $$;

-- Each is [sighting, its last commit, the event or null for none, variables, seconds to put it off for]. Answers the runs that
-- were stopped, as [id, workflow, reason].
create function api_fire(_secret bytea, _firings jsonb) returns json language plpgsql as $$
declare
    c caller := on_main(authenticate_owner(_secret, 'run workflows'));
    firing jsonb;
    s sighting;
    started bigint[] := '{}';
begin
    -- `follow_commits` takes this before it touches a sighting.
    perform from automation where workspace = c.workspace for no key update;
    for firing in select jsonb_array_elements(_firings) loop
        update sighting set due = clock_timestamp() + make_interval(secs => (firing ->> 4)::double precision)
         where id = (firing ->> 0)::bigint and workspace = c.workspace and (firing ->> 4)::double precision > 0;
        continue when found;
        delete from sighting where id = (firing ->> 0)::bigint and workspace = c.workspace and last_commit = (firing ->> 1)::bigint
        returning * into s;
        continue when not found or firing ->> 2 is null;
        started := started || array(
            select start_run(c, w, firing ->> 2, s.path, firing -> 3, (select step from lease where workspace = c.workspace and id = k.lease))
              from workflow w, commit k, as_agent(c, agent_of(c, w.spec)) runner
             where w.id = s.workflow and (k.workspace, k.number) = (c.workspace, s.last_commit) and runner.agent is not null
               and may_hear_of(runner, s.path, k.agent) and (document_visible(runner, s.document) or s.last_kind = 'remove'));
    end loop;
    return to_json(array(select json_build_array(id, b64(path), reason) from run
                          where workspace = c.workspace and id = any(started) and state = 'stopped'));
end $$;

-- Starts a run for each of `_firings`, unless another worker has.
create function api_fire_schedule(_secret bytea, _workflow bigint, _from timestamptz, _until timestamptz, _next timestamptz,
                                  _firings jsonb) returns void language plpgsql as $$
declare
    c caller := on_main(authenticate_owner(_secret, 'run workflows'));
    w workflow;
begin
    update workflow set scheduled = _until, due = _next
     where id = _workflow and workspace = c.workspace and scheduled = _from and due is not null returning * into w;
    perform start_run(c, w, 'schedule', null, variables, null) from jsonb_array_elements(_firings) variables where w.id is not null;
end $$;

-- For gc and purge: removes the runs that ended over 30 days ago, or with a path what runs have kept of the files there.
create function api_forget_runs(_secret bytea, _path bytea) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'collect garbage or purge');
begin
    delete from run where workspace = c.workspace and _path is null and ended < now() - interval '30 days';
    delete from provenance p
     where workspace = c.workspace and _path is null and not exists (select from step where id = p.step)
       and not exists (select from commit where lease = p.lease);
    with purged as (
        update run set variables = '{}', reason = case when reason is not null then 'purged' end
         where workspace = c.workspace and (is_within(file, _path) or is_within(path, _path)) returning id)
    update step set log = '', output = '', error = null where workspace = c.workspace and run in (select id from purged);
end $$;
