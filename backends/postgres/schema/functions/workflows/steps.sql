-- One step of a run, as a worker begins and ends it. A step may be begun many times, and commits once.

-- A line for the log of a step whose last attempt has left changes that were not committed.
create function kept_work_note(s step) returns text language plpgsql stable as $$
begin
    return coalesce((select format(E'# Its changes did not land, and are kept. To get them as a branch, run: %s\n', restore_command(b))
                       from branch b
                      where workspace = s.workspace and lease = s.lease and kind = 'transaction' and not waits_for_review(b)
                        and has_unmerged_work(workspace_caller(s.workspace), b)), '');
end $$;

-- Ends the lease of a step's last attempt, so that it can change nothing more, and answers whether its work was committed.
create function end_attempt(s step) returns boolean language plpgsql as $$
begin
    update lease set ended = now(), expires = least(expires, now()) where workspace = s.workspace and id = s.lease and ended is null;
    if found then
        perform reap_locks(s.workspace), remove_branch(workspace_caller(s.workspace), b) from branch b
          where workspace = s.workspace and lease = s.lease and kind = 'transaction' and removed is null;
        update step set log = regexp_replace(log, '([^\n])$', E'\\1\n') || kept_work_note(s) where id = s.id and kept_work_note(s) <> '';
        delete from lease where workspace = s.workspace and id = s.lease and not exists (select from commit where lease = s.lease);
    end if;
    if s.staged is null then
        return false;
    end if;
    s.commit := (select max(number) from commit where lease = s.lease and number > s.staged and branch = 0);
    s.request := (select max(id) from request where workspace = s.workspace and lease = s.lease and submitted and step is null);
    -- A step that only read makes a commit with no changes, which no log shows.
    update step set commit = (select commit from change where workspace = s.workspace and commit = s.commit limit 1), request = s.request
     where id = s.id;
    return s.commit is not null or s.request is not null;
end $$;

create function locked_step(_id bigint) returns step language plpgsql as $$
begin
    perform commit_durably() from workspace where id = (select workspace from step where id = _id) for no key update;
    return (select s from step s where id = _id);
end $$;

create function end_step(s step, _state text, _output text, _error text) returns void language plpgsql as $$
begin
    update step set state = _state, output = coalesce(_output, output), error = _error, ended = clock_timestamp(), due = null
     where id = s.id;
    perform advance(run_with(s));
end $$;

-- What the worker needs in order to do a step, or null if there is nothing to do. `_lease` is the secret of a lease for it.
create function admin_begin_step(_id bigint, _turn integer, _lease bytea) returns json language plpgsql as $$
declare
    s step := locked_step(_id);
    r run := run_with(s);
    c caller := workspace_caller(s.workspace);
    spec jsonb := spec_of(r, s);
    problem text;
begin
    if (s.turn = _turn and s.state in ('queued', 'running', 'asleep', 'asking')) is not true then
        return 'null';
    elsif s.state = 'asleep' or end_attempt(s) then
        perform end_step(s, 'done', null, null);
        return 'null';
    elsif s.state = 'asking' then
        perform withdraw_question(s, r.agent, 'There was no answer in time.'),
                end_step(s, 'failed', 'timed out', format('%s did not answer in time.', spec ->> 'subject'));
        return 'null';
    end if;
    problem := coalesce(disabled_reason(c, r.spec, r.granted_by), case
        when r.agent <> agent_of(c, r.spec) then 'its agent was removed. Start a new run.'
        when s.tries >= 200 then 'it was begun 200 times, and each time was cut short or met a conflict.'
        when (select paused from agent where workspace = s.workspace and id = r.agent)
        then format('%s is paused. Resume it, and retry the run.', r.spec ->> 'agent')
        when spec ->> 'kind' = 'refresh' and not in_view(as_agent(c, r.agent), convert_to(spec ->> 'subject', 'UTF8'), true)
        then format('%s is not in the view of %s.', spec ->> 'subject', r.spec ->> 'agent') end,
        (select format('there is no secret %s. The owner sets one with mountctl workflow secret set %1$s.', min(wanted))
           from jsonb_array_elements_text(spec -> 'secrets') wanted
          where wanted not in (select name from secret where workspace = s.workspace) having count(*) > 0));
    if problem is not null then
        perform end_step(s, 'failed', '', problem);
        return 'null';
    end if;
    -- Only the owner can refresh a source, and only the owner can have granted such a step.
    perform start_lease(a, null, _lease) from agent a
      where workspace = s.workspace and id = case spec ->> 'kind' when 'refresh' then c.agent else r.agent end;
    update lease set step = s.id, restrained = spec ->> 'kind' <> 'refresh' where hash = sha256(_lease) returning id into s.lease;
    update step set state = 'running', attempt = attempt + 1, tries = tries + 1, lease = s.lease, staged = null, due = null, request = null,
                    started = coalesce(started, clock_timestamp())
     where id = s.id returning * into s;
    insert into provenance (workspace, lease, step) select s.workspace, s.lease, s.id where spec ->> 'kind' = 'run' and has_secrets(r);
    return (select json_build_object(
        'attempt', s.attempt, 'failures', s.failures, 'key', s.key, 'log', right(s.log, 20000), 'place', s.place, 'run', r.id,
        'path', b64(r.path), 'spec', r.spec, 'event', r.event, 'file', b64(r.file), 'variables', r.variables, 'created', r.created,
        'approved_rows', array(select distinct jsonb_object_keys(q.digests) from steps_before(s) x, request q
                                where q.step = x.id and approved_at is not null),
        'ended', (select coalesce(json_object_agg(name, array[state, output]), '{}') from step
                   where workspace = s.workspace and run = s.run and ended is not null),
        'secrets', (select coalesce(json_object_agg(name, value), '{}') from secret where workspace = s.workspace and spec -> 'secrets' ? name),
        'masking', s.masking, 'hosts', hosts, 'signing_key', coalesce(signing_key, '')) from automation where workspace = s.workspace);
end $$;

-- Keeps a running step's log. With `_output` its work is done, and is about to be committed.
create function api_report_step(_secret bytea, _log text, _output text) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    -- The commit of the work makes this durable too.
    perform set_config('synchronous_commit', 'off', true);
    update step set log = _log, output = coalesce(_output, output), staged = case when _output is not null then c.head end
     where id = c.for_step and lease = c.lease and state = 'running';
end $$;

-- `_outcome` has a state: done, skipped, failed, asleep or asking; or again, after `seconds` or after a conflict.
create function admin_end_step(_id bigint, _attempt integer, _outcome jsonb) returns void language plpgsql as $$
declare
    s step := locked_step(_id);
    next text := _outcome ->> 'state';
    seconds double precision := _outcome ->> 'seconds';
begin
    if (s.attempt = _attempt and s.state = 'running') is not true then
        return;
    elsif end_attempt(s) then
        perform end_step(s, 'done', null, null);
        return;
    end if;
    -- An attempt that is to be compared with the next leaves nothing to keep.
    perform empty_branch(workspace_caller(s.workspace), b) from branch b
      where _outcome ? 'masking' and workspace = s.workspace and lease = s.lease and kind = 'transaction';
    update step set log = coalesce((_outcome ->> 'log') || kept_work_note(s), log), error = _outcome ->> 'error', staged = null,
                    failures = failures + (next = 'again' and seconds is not null and not _outcome ? 'masking')::integer,
                    masking = _outcome -> 'masking'
     where id = s.id;
    if next = 'asking' then
        perform ask(s, run_with(s), _outcome);
    elsif next = 'asleep' or next = 'again' and seconds is not null then
        perform queue_step(s, replace(next, 'again', 'queued'), clock_timestamp() + make_interval(secs => seconds));
    elsif next = 'again' then
        -- Those that have met a conflict take turns.
        perform queue_step(s, 'queued', null, 'workflow ' || (run_with(s)).workflow);
    else
        perform end_step(s, next, coalesce(_outcome ->> 'output', ''), _outcome ->> 'error');
    end if;
end $$;
