-- The questions that a step puts to a person, and what an approval covers.

-- The steps that one needs, and that they need.
create function steps_before(s step) returns setof step language sql stable as $$
    with recursive needed (name) as (
        select jsonb_array_elements_text(spec_of(run_with(s), s) -> 'needs')
        union
        select jsonb_array_elements_text(spec_of(run_with(s), x) -> 'needs')
          from needed, step x where (x.workspace, x.run, x.name) = (s.workspace, s.run, needed.name))
    select * from step where workspace = s.workspace and run = s.run and name in (select name from needed)
$$;

-- The files that those have written or moved.
create function changes_before(s step) returns setof change language sql stable as $$
    select ch.* from steps_before(s) x, change ch
     where ch.workspace = s.workspace and ch.commit = x.commit and ch.branch = 0 and not quiet
       and kind not in ('set', 'remove') and (not is_folder or kind = 'rename')
$$;

-- The commits after `_since` that changed what is at or under a path, but for those of the steps before `s`.
create function commits_by_others(s step, _path bytea, _since bigint) returns setof bigint language sql stable as $$
    select k.number
      from (select ch.* from unnest(ancestors_of(_path) || _path) own, change ch
             where substring(path for 512) = substring(own for 512) and workspace = s.workspace and commit > _since and path = own
            union all
            select * from change
             where substring(path for 512) between substring(_path || '/'::bytea for 512) and substring(_path || '0'::bytea for 512)
               and workspace = s.workspace and commit > _since and is_within(path, _path) and not is_editor_file(path)) ch, commit k
     where ch.branch = 0 and kind <> 'set' and (k.workspace, k.number) = (s.workspace, ch.commit)
       and not exists (select from steps_before(s) x where x.lease = run_of(k))
$$;

-- As a request's does, a question's revision rises with each change to what it is about.
create function revision_of(r request) returns integer language sql stable
    return case when (r).asked_at is null or not is_pending(r) then (r).revision else 1 + (
        select count(distinct number) from step s, unnest((r).about) path, commits_by_others(s, path, (r).asked_at) number
         where s.id = (r).step) end;

-- The files that an open question is about, as they are and as far as the caller can see them.
create function about_json(c caller, r request) returns json language plpgsql stable as $$
begin
    c := on_main(c);
    return to_json(array(
        select state from (select distinct f.inode from unnest(r.about) own, files_under(c, own, null) f
                            where is_pending(r) and (c.person or c.is_owner) limit 500) files,
               newest_version(c, inode) v, state_json(c, v, locations_of(c, v, c.head)) state
         where state is not null));
end $$;

-- An approval or its latest renewal, whichever was last given for a path.
create function approval_of(q request, s step, _path bytea) returns request language sql stable
    return (select x from step own, request x
             where (own.workspace, own.run) = ((s).workspace, (s).run) and x.step = own.id and (q).id in (x.id, renews)
               and approved_at is not null and exists (select from unnest(about) path where is_within(_path, path))
             order by approved_at desc, x.id desc limit 1);

-- Whether a path is otherwise than that had it.
create function has_changed_since(q request, s step, _path bytea) returns boolean language sql stable
    return (select exists (select from commits_by_others(s, _path, coalesce(latest.approved_at, (q).asked_at)))
                or latest.digests -> b64(_path) <> (s).digests -> b64(_path)
                   and not exists (select from changes_before(s) where path = _path and commit > latest.approved_at)
              from approval_of(q, s, _path) latest);

-- An approval that a step comes after, with as `about` the paths that the step has used, that the approval covers and that
-- have changed since. Null if there is none. A symbolic link that was put among those since the question leads to what
-- nobody was shown, and so the approval must then cover all that the step has used.
create function outdated_approval(c caller, s step) returns request language plpgsql stable as $$
declare
    q request;
    covered bytea[];
    is_redirected boolean;
begin
    for q in select * from request
              where step = any(s.id || array(select id from steps_before(s))) and approved_at is not null and renews is null
    loop
        covered := q.about || array(select path from changes_before(s) where kind <> 'append' or commit <= q.approved_at)
                           || array(select ''::bytea where q.is_open_ended);
        is_redirected := exists (
            select from unnest(s.inputs) i, unnest(covered) own, resolve(on_main(c), i.path) v
             where i.kind = 'file' and (is_within(i.path, own) or is_within(own, i.path)) and v.target is not null
               and exists (select from commits_by_others(s, i.path, q.asked_at)));
        q.about := array(
            select distinct used from unnest(s.inputs) i, unnest(covered || array(select ''::bytea where is_redirected)) own,
                   cast(case when is_within(i.path, own) then i.path else own end as bytea) used
             where i.kind in ('file', 'tree', 'rows') and (is_within(i.path, own) or is_within(own, i.path))
               and (has_changed_since(q, s, used) or is_redirected and (approval_of(q, s, used)).id is null));
        if q.about <> '{}' then
            return q;
        end if;
    end loop;
    return null;
end $$;

-- For the commit that merges a step's transaction. The step is then done again, and finds that it must ask.
create function require_still_approved(c caller) returns void language plpgsql stable as $$
begin
    if (select (outdated_approval(c, s)).id from step s where id = c.for_step) is not null then
        perform fail('ESTALE', 'Nothing was committed, since what was approved has changed meanwhile.');
    end if;
end $$;

-- Nobody can tell who sees what a webhook sends, and a table's load cannot wait in a request. So these ask first.
create function needs_release(s step) returns boolean language sql stable
    return spec_of(run_with(s), s) ->> 'kind' in ('webhook', 'materialize')
       and exists (select from provenance where workspace = (s).workspace and lease = (s).lease and withheld <> '{}')
       and not exists (select from request where step = (s).id and approved_at is not null and renews is null);

create function withdraw_question(s step, _agent integer, _why text) returns void language plpgsql as $$
declare
    c caller := as_agent(workspace_caller(s.workspace), _agent);
    r request := (select x from request x where workspace = s.workspace and id = s.request and step = s.id and is_pending(x));
begin
    if r.id is not null then
        perform decide(c, r, chosen_changes(c, r, null), 'withdrawn');
        insert into request_note (workspace, request, key, agent, kind, revision, text)
        values (s.workspace, s.request, gen_random_uuid(), _agent, 'withdrawn', revision_of(r), _why);
    end if;
end $$;

-- For an `approve` step, `_outcome` is as for `admin_end_step`, and has the question. Any other step asks because an
-- approval is outdated, or else to be released, and waits for as long as that takes.
create function ask(s step, r run, _outcome jsonb) returns void language plpgsql as $$
declare
    c caller := as_agent(workspace_caller(s.workspace), r.agent);
    is_approval boolean := spec_of(r, s) ->> 'kind' = 'approve';
    q request := case when not is_approval then outdated_approval(c, s) end;
    title text := _outcome ->> 'output';
begin
    if is_approval then
        q.approver := (select id from agent where workspace = s.workspace and name = spec_of(r, s) ->> 'subject' and removed is null);
        q.about := array(select decode(path, 'base64') from jsonb_array_elements_text(_outcome -> 'about') path
                         union
                         select path from changes_before(s) where kind <> 'append'
                         union
                         select path from unnest(s.inputs) where kind in ('file', 'rows'));
        q.is_open_ended := _outcome ? 'is_open_ended';
        q.message := _outcome ->> 'question';
        -- Text from earlier in the run tells of the files as they were then.
        q.asked_at := case when _outcome ? 'quotes_run' then r.since else c.head end;
    elsif q.id is not null then
        q.renews := q.id;
        q.is_open_ended := false;
        q.asked_at := c.head;
        q.message := format('%s has changed since you approved request %s. May the run go on with it as it is?', coalesce((
            select shown(path) from unnest(q.about) path where may_hear_of(as_agent(c, q.approver), path, r.agent) limit 1),
            'A file'), q.id);
    elsif needs_release(s) then
        q.approver := (select id from agent a where workspace = s.workspace and person and removed is null
                                                and may_see_result(as_agent(c, a.id), s)
                        order by id <> r.granted_by, id limit 1);
        q.about := array(select path from unnest(s.inputs) where kind = 'file' and spec_of(r, s) ->> 'kind' = 'materialize');
        q.asked_at := c.head;
        q.message := _outcome ->> 'question';
    else
        perform queue_step(s, 'queued');
        return;
    end if;
    if not exists (select from agent where workspace = s.workspace and id = q.approver and person and removed is null) then
        perform end_step(s, 'failed', '', case
            when is_approval then format('%s is no person of this workspace any more. Name another.', spec_of(r, s) ->> 'subject')
            else 'it must ask a person, and there is none who may decide. Add one, and retry the run.' end);
        return;
    end if;
    if r.file is not null and may_hear_of(as_agent(c, q.approver), r.file, r.agent) then
        title := title || ' for ' || shown(r.file);
    end if;
    c.lease := 0;
    s.request := add_request(c, 0, true);
    update request set revision = 1, message = concat_ws(': ', title, nullif(q.message, '')), approver = q.approver, step = s.id,
                       about = q.about, is_open_ended = q.is_open_ended is true, asked_at = q.asked_at, renews = q.renews,
                       digests = s.digests, origin_length = case when q.message <> '' then length(title) end
     where workspace = s.workspace and id = s.request;
    update step set request = s.request, state = 'asking' where id = s.id;
    perform queue_step(s, 'asking', clock_timestamp() + make_interval(secs => (_outcome ->> 'seconds')::double precision))
      where is_approval;
end $$;

-- `_kind` is as for `api_answer_request`, or approved.
create function answer_question(c caller, r request, _key uuid, _revision integer, _kind text, _text text) returns void
language plpgsql as $$
declare
    s step := (select x from step x where id = r.step);
begin
    if c.agent <> r.approver or not c.person then
        perform fail('EACCES', format('Request %s is for %s to decide. To end it otherwise, use mountctl workflow cancel %s.',
                                      r.id, agent_name(c, r.approver), s.run));
    elsif _kind not in ('approved', 'rejected') then
        perform fail('EINVAL', format('Request %s is a workflow''s question. Approve it or reject it.', r.id));
    end if;
    perform require_unpaused(c), require_pending(r, case _kind when 'approved' then _revision else r.revision end),
            add_note(c, r, _key, _kind, _text, null);
    update request set state = case _kind when 'approved' then 'merged' else _kind end, revision = r.revision,
                       approved_at = case _kind when 'approved' then c.head end
     where workspace = c.workspace and id = r.id;
    perform note_request_event(c.workspace, r.id, 'decided');
    if _kind = 'approved' and spec_of(run_with(s), s) ->> 'kind' <> 'approve' then
        perform queue_step(s, 'queued');
    else
        perform end_step(s, case _kind when 'approved' then 'done' else 'failed' end, _kind,
                         case _kind when 'rejected' then concat('rejected by ', c.name, ': ' || _text) end);
    end if;
end $$;

-- Once a request that holds a step's changes is closed.
create function end_held_step(c caller, _request integer) returns void language plpgsql as $$
declare
    r request := (select x from request x where workspace = c.workspace and id = _request);
    s step;
begin
    update step set commit = case when r.state = 'merged' and c.save is not null then c.head end
     where id = r.step and request = r.id and state = 'asking' and r.approver is null returning * into s;
    if found then
        perform end_step(s, case r.state when 'merged' then 'done' else 'failed' end, null,
                         case when r.state <> 'merged' then format('request %s was %s by %s', r.id, r.state, c.name) end);
    end if;
end $$;
