-- Runs: starting, advancing, cancelling and seeing them. Each change here is made under the workspace's lock.

-- The job is made in the transaction that makes it due, so neither can exist without the other.
create function queue_step(s step, _state text, _due timestamptz default null, _lock text default null) returns void
language plpgsql as $$
begin
    update step set state = _state, turn = turn + 1, due = _due where id = s.id returning * into s;
    perform procrastinate_defer_jobs_v1(array[row(
        s.workspace::text, 'step', least(s.place, 1), _lock, null, jsonb_build_object('step', s.id, 'turn', s.turn), _due
    )::procrastinate_job_to_defer_v1]);
end $$;

-- Finding a job and queueing it are one statement, or a second finder could take it from the worker that had it next.
create function admin_requeue_stalled(_silence double precision) returns void language plpgsql as $$
begin
    perform procrastinate_retry_job_v2(id, now(), null, null, null) from (
        select id from procrastinate_jobs
         where status = 'doing' and (worker_id is null or worker_id = any(array(
                   select id from procrastinate_workers where last_heartbeat < now() - make_interval(secs => _silence))))
           for update skip locked) stalled;
end $$;

create function spec_of(r run, s step) returns jsonb language sql immutable
    return (r).spec -> 'steps' -> (s).place;

-- A step is due once all that it needs has ended, none of it in a failure that counts; and is skipped if all of that was.
create function advance(r run) returns void language plpgsql as $$
declare
    s step;
    needed record;
    first_failure step;
begin
    -- Each step comes after those that it needs.
    for s in select * from step where workspace = r.workspace and run = r.id and state = 'waiting' order by place loop
        select bool_and(state in ('done', 'skipped') or state = 'failed' and spec_of(r, n) ? 'may_fail') as ended,
               bool_and(state = 'skipped') as skipped
          into needed from step n where workspace = r.workspace and run = r.id and spec_of(r, s) -> 'needs' ? name;
        if needed.skipped then
            update step set state = 'skipped', ended = clock_timestamp() where id = s.id;
        elsif needed.ended is not false then
            perform queue_step(s, 'queued');
        end if;
    end loop;
    if not exists (select from step where workspace = r.workspace and run = r.id and state in ('queued', 'running', 'asleep', 'asking')) then
        select * into first_failure from step f
         where workspace = r.workspace and run = r.id and state = 'failed' and not spec_of(r, f) ? 'may_fail' order by ended limit 1;
        update run set state = case when first_failure.id is null then 'succeeded' else 'failed' end, ended = clock_timestamp(),
                       reason = first_failure.name || ': ' || first_failure.error
         where workspace = r.workspace and id = r.id and ended is null;
    end if;
end $$;

-- Null if the workflow is not in effect. `_cause` is the step whose work set it off, if one did.
create function start_run(c caller, w workflow, _event text, _file bytea, _variables jsonb, _cause bigint) returns bigint
language plpgsql as $$
declare
    r run;
    chain bigint[] := coalesce((select (run_with(s)).chain from step s where id = _cause), '{}');
    rounds integer := cardinality(array_positions(chain, w.id));
    loops boolean := rounds > coalesce((w.spec ->> 'repeats')::integer, 0);
begin
    if w.spec is null or disabled_reason(c, w.spec, w.granted_by) is not null then
        return null;
    end if;
    update automation set last_run = last_run + 1 where workspace = c.workspace returning last_run into r.id;
    insert into run (workspace, id, workflow, path, spec, agent, granted_by, event, file, variables, chain, since, state, reason, ended)
    values (c.workspace, r.id, w.id, path_of(c, w), w.spec, agent_of(c, w.spec), w.granted_by, _event, _file, _variables, chain || w.id,
            coalesce((_variables ->> 'COMMIT')::bigint, c.head),
            case when loops then 'stopped' else 'running' end,
            case when loops then format('the workflow set itself off, in run %s. Keep its writes out of its trigger, or allow '
                                        'that with repeats: %s.', (select run from step where id = _cause), rounds) end,
            case when loops then clock_timestamp() end)
    returning * into r;
    insert into step (workspace, run, place, name, state)
    select c.workspace, r.id, place - 1, one ->> 'name', case when loops then 'cancelled' else 'waiting' end
      from jsonb_array_elements(w.spec -> 'steps') with ordinality given (one, place);
    perform advance(r) where not loops;
    return r.id;
end $$;

-- Whether the caller may learn of a path that `_knower` has come across. Under row security, only the table could say.
create function may_hear_of(c caller, _path bytea, _knower integer) returns boolean language plpgsql stable as $$
declare
    s source := source_holding(c, _path);
begin
    return in_view(c, _path, false)
       and (is_source_folder(s) is not true or may_see_rows_of(c, s.id, _knower) and not hides_row(c, _path))
       -- The source may have been removed since.
       and not exists (select from change where substring(path for 512) = substring(_path for 512) and workspace = c.workspace
                                            and path = _path and document < 0 and not may_see_rows_of(c, -document::integer, _knower));
end $$;

-- 2 if the caller may see all of a run, 1 if only how it stands, and 0 if nothing. A log shows what the run's agent sees.
create function run_visibility(c caller, r run) returns integer language sql stable
    return case when (c).is_owner then 2
                when not in_view(c, (r).path, false) or (r).file is not null and not may_hear_of(c, (r).file, (r).agent) then 0
                when (c).agent = (r).agent or may_run(c, (r).agent) then 2 else 1 end;

-- Without `_whole`, the steps come with no output or log.
create function run_json(c caller, r run, _whole boolean) returns json language plpgsql stable as $$
declare
    -- Its errors, outputs and logs. A later step may repeat what an earlier one printed, so they are shown all or none.
    sees_all boolean := run_visibility(c, r) = 2
                        and not exists (select from step s where workspace = c.workspace and run = r.id and not may_see_result(c, s));
begin
    return json_build_array(
        r.id, b64(r.path), agent_name(c, r.agent), r.event, b64(r.file), r.state, case when sees_all or r.state = 'stopped' then r.reason end,
        r.created, r.ended, sees_all,
        (select json_agg(json_build_array(
                    name, state, attempt, started, due, ended, commit, request, case when sees_all then error end,
                    case when sees_all and _whole then output else '' end, case when sees_all and _whole then log else '' end) order by place)
           from step where workspace = c.workspace and run = r.id),
        r.ended is null and not exists (select from procrastinate_workers where last_heartbeat > clock_timestamp() - interval '6 s'));
end $$;

-- Newest first. Each filter may be null.
create function api_runs(_secret bytea, _path bytea, _state text, _limit integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return to_json(array(
        select run_json(c, r, false) from (
            select r from run r where workspace = c.workspace and path = coalesce(_path, path) and state = coalesce(_state, state)
                                  and run_visibility(c, r) > 0 order by id desc limit _limit) latest));
end $$;

create function api_run(_secret bytea, _id bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select run_json(c, r, true) from run r where workspace = c.workspace and id = _id and run_visibility(c, r) > 0);
end $$;

-- The client chooses the key, so asking twice starts one run.
create function api_start_run(_secret bytea, _key uuid, _path bytea, _file bytea, _variables jsonb) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    w workflow;
    started bigint := (select id from run where key = _key and workspace = c.workspace and started_by = c.agent);
begin
    if started is not null then
        return to_json(started);
    end if;
    perform require_unpaused(c);
    select * into w from workflow x
     where workspace = c.workspace and not is_function and spec is not null and path_of(c, x) = _path and in_view(c, _path, false);
    if not found then
        perform fail('ENOENT', 'There is no such workflow. See mountctl workflow list or .vfs/workflows.');
    elsif c.frozen then
        perform fail('EINVAL', 'Branches and transactions start nothing. Start it from the live tree.');
    elsif disabled_reason(c, w.spec, w.granted_by) is not null then
        perform fail('EACCES', format('%s is not in effect: %s', shown(_path), disabled_reason(c, w.spec, w.granted_by)), _path);
    elsif not may_start(c, w.spec) then
        perform fail('EACCES', format('%s is not one that %s may start. Propose manual: true under its `on`, or ask the owner.',
                                      shown(_path), c.name), _path);
    elsif _file is not null and not (may_hear_of(c, _file, c.agent)
                                     and may_hear_of(as_agent(c, agent_of(c, w.spec)), _file, agent_of(c, w.spec))) then
        perform fail('EACCES', format('%s must be in your view, and in that of %s. Give another file.', shown(_file), w.spec ->> 'agent'));
    elsif exists (select from jsonb_each(_variables) where key !~ '^(INPUT|FIELD)_[A-Z0-9_]+$' or jsonb_typeof(value) <> 'string') then
        perform fail('EINVAL', 'An input is NAME=TEXT, with letters, digits and _ in its name.');
    end if;
    started := start_run(c, w, 'manual', _file, _variables || jsonb_build_object('AGENT', c.name), c.for_step);
    update run set started_by = c.agent, key = _key, input_writers = case when c.for_step is null then array[c.agent] else array(
               select jsonb_object_keys(writers)::integer from provenance where workspace = c.workspace and lease = c.lease) end
     where workspace = c.workspace and id = started;
    return to_json(started);
end $$;

create function steered_run(c caller, _id bigint) returns run language plpgsql stable as $$
declare
    r run;
begin
    select * into r from run where workspace = c.workspace and id = _id;
    if not found or run_visibility(c, r) = 0 then
        perform fail('ENOENT', format('There is no run %s. See mountctl workflow runs or .vfs/runs.', _id));
    elsif not (may_run(c, r.agent) or r.started_by is not distinct from c.agent) then
        perform fail('EACCES', format('Run %s is for whoever started it, or a person who may grant its view. Ask the owner.', _id));
    end if;
    perform require_unpaused(c);
    return r;
end $$;

create function api_cancel_run(_secret bytea, _id bigint) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    r run := steered_run(c, _id);
    s step;
    outcome text;
begin
    if r.state not in ('running', 'cancelled') then
        perform fail('EINVAL', format('Run %s has already ended: it %s.', _id, replace(r.state, 'stopped', 'was stopped')));
    end if;
    for s in select * from step where workspace = c.workspace and run = r.id and state not in ('done', 'skipped', 'failed', 'cancelled') loop
        -- `end_attempt` may itself update the row, so it cannot be a part of this update.
        outcome := case when end_attempt(s) then 'done' else 'cancelled' end;
        update step set state = outcome, ended = clock_timestamp(), due = null where id = s.id;
        perform withdraw_question(s, c.agent, 'The run was cancelled.');
    end loop;
    update run set state = 'cancelled', reason = 'cancelled by ' || c.name, ended = clock_timestamp()
     where workspace = c.workspace and id = r.id and ended is null;
end $$;

-- The steps that did not succeed are done again, as the workflow has them now.
create function api_retry_run(_secret bytea, _id bigint) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    r run := steered_run(c, _id);
    w workflow := (select x from workflow x where id = r.workflow);
begin
    if r.state in ('running', 'succeeded') then
        perform fail('EINVAL', format('Run %s %s, so there is nothing to retry.', _id,
                                      case r.state when 'running' then 'is still running' else 'succeeded' end));
    elsif r.state = 'stopped' and not may_run(c, r.agent) or r.agent is distinct from agent_of(c, w.spec)
          or jsonb_path_query_array(w.spec, '$.steps[*].name') <> jsonb_path_query_array(r.spec, '$.steps[*].name') then
        perform fail('EINVAL', format('The workflow of run %s has gone, or has another agent or other steps. Start a new run.', _id));
    end if;
    update step s set state = 'waiting', tries = 0, failures = 0, error = null, ended = null, request = null, output = '', masking = null
     where workspace = c.workspace and run = r.id and (state = 'cancelled' or state = 'failed' and not spec_of(r, s) ? 'may_fail');
    update run set state = 'running', reason = null, ended = null, spec = w.spec, granted_by = w.granted_by
     where workspace = c.workspace and id = r.id returning * into r;
    perform advance(r);
end $$;
