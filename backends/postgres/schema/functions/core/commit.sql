-- The only way to change a tree: one call, one transaction, one commit.

-- Fails as changed if the caller's tree has changed any of the documents since the commit was worked out.
create function step_guard(c caller, _step jsonb) returns void language plpgsql as $$
begin
    perform from change
      where workspace = c.workspace and commit > (_step ->> 'since')::bigint and commit < c.head
        and (branch = c.branch or branch = 0 and not c.frozen)
        and document in (select jsonb_array_elements_text(_step -> 'documents')::bigint)
        and document_visible(c, document) limit 1;
    if found then
        perform fail('changed', 'The files changed meanwhile. Try again.');
    end if;
end $$;

-- A later step names the inode that step i made as -(i + 1).
create function inode_for(_named bigint, _made bigint[]) returns bigint language sql immutable
    return case when _named < 0 then _made[-_named::integer] else _named end;

create function request_of(c caller, _layer integer, _commit bigint) returns integer language sql stable
    return case when _layer <> 0 then
        (select max(id) from request where workspace = (c).workspace and branch = _layer and written = _commit) end;

-- Step i may use the number first_id + i for what it makes. The answer is [commit, save, first id, the commit
-- that wrote the bytes that the last update found, the content that it left, the terms that it was checked
-- under, the request that holds it]. With `unchecked`, the commit must be undone.
create function apply_commit(_secret bytea, _cursor bigint, _view integer, _epoch integer, _retry_key bigint,
                             _save bigint, _time bigint, _message text, _steps jsonb, _notes jsonb,
                             out reply json, out unchecked json) language plpgsql as $$
declare
    steps integer := jsonb_array_length(_steps);
    c caller;
    -- The caller as one step has it: under proposals, each step goes to main or to them.
    w caller;
    earlier commit;
    first_id bigint;
    made bigint[] := '{}';
    updated bigint[];
    step jsonb;
    parent bigint;
    new_parent bigint;
    inode bigint;
    layer integer := 0;
    author integer;
    terms text;
    approved integer;
    all_writers integer[];
    reads jsonb;
    has_anchored_hides boolean;
    has_announced_moves boolean;
    has_renamed boolean := false;
    copied path_move[];
    is_change_set boolean := _steps -> -1 ->> 'do' in ('merge', 'approve', 'reverse');
    -- The steps before this one have been done together.
    next_step integer := 0;
begin
    -- Takes the workspace's lock, and only then reads the caller, so that a revocation cannot be missed.
    update workspace ws set head = head + 1, last_id = last_id + steps
     where id = (select workspace from lease where hash = lease_hash(_secret))
    returning last_id - steps + 1, ws.has_anchored_hides, ws.has_announced_moves
         into first_id, has_anchored_hides, has_announced_moves;
    c := authenticate(_secret);
    select * into earlier from commit where lease = c.lease order by retry_key desc limit 1;
    if earlier.retry_key = _retry_key then
        update workspace set head = head - 1 where id = c.workspace returning head into c.head;
        reply := json_build_array(news(c, _cursor, _view),
                                  json_build_array(earlier.number, earlier.save, earlier.first_id, null, null, null,
                                                   request_of(c, earlier.branch, earlier.number)));
        return;
    elsif earlier.retry_key > _retry_key then
        perform fail('EIO', 'This change was given up, and a later one has landed.');
    elsif c.expired or c.epoch <> _epoch then
        perform fail('renew', 'The lease must be renewed.');
    elsif (steps between 1 and 250000) is not true or length(_message) > 4096 then
        perform fail('E2BIG', 'A commit has 1 to 250,000 steps, and a message at most 4,096 characters.');
    end if;
    c.time := _time;
    c.save := c.head;
    if _save = earlier.save then
        c.save := _save;
    elsif _save is not null then
        c.save := coalesce((select save from commit
                             where workspace = c.workspace and number = _save and lease + 0 = c.lease), c.head);
    end if;
    if c.frozen or c.paused then
        perform require_changeable(c);
    end if;
    for i in 0 .. steps - 1 loop
        continue when i < next_step;
        step := _steps -> i;
        -- The even numbers are for a removal from main that a step brings about.
        c.step := 2 * i + 1;
        c.id := first_id + i;
        parent := (step ->> 'parent')::bigint;
        new_parent := (step ->> 'new_parent')::bigint;
        inode := (step ->> 'inode')::bigint;
        if least(parent, new_parent, inode) < 0 then
            parent := inode_for(parent, made);
            new_parent := inode_for(new_parent, made);
            inode := inode_for(inode, made);
        end if;
        if step ? 'alike' then
            next_step := i + make_files(c, _steps, i, (step ->> 'alike')::integer, parent);
            continue when next_step > i;
        end if;
        w := c;
        if c.branch <> 0 and not c.frozen then
            w := routed(c, step, parent, new_parent, inode);
        end if;
        case step ->> 'do'
            when 'make' then made[i + 1] := step_make(w, step, parent);
            when 'update' then updated := step_update(w, step, inode);
            when 'link' then perform step_link(w, step, parent, inode);
            when 'remove' then perform step_remove(w, step, parent);
            when 'rename' then
                perform step_rename(w, step, parent, new_parent);
                has_renamed := true;
            when 'stale' then perform record_stale_save(w, step, inode);
            when 'guard' then perform step_guard(c, step);
            when 'record' then perform step_record(c, step);
            when 'stage' then perform step_stage(c, step);
            when 'manage' then
                perform require_owner(c, 'manage sources');
                c.manages_sources := true;
                author := case when (step ->> 'from_outside')::boolean then 0 end;
            when 'attach' then perform step_attach(c, step, inode);
            when 'detach' then perform step_detach(c, inode);
            when 'reverse' then perform step_reverse(c, step);
            when 'rehearse' then null;
            when 'merge' then author := step_merge(c, step);
            when 'approve' then author := step_approve(c, step);
        end case;
        if w.branch <> 0 then
            perform note_drafted(w);
            layer := w.branch;
        end if;
    end loop;
    if c.rules is not null and may_have_git(c) then
        perform require_git_writable(c);
    end if;
    if step ->> 'do' = 'rehearse' and not step ? 'checked' then
        perform fail('rehearsed', 'It would have landed.');
    end if;
    if not c.frozen and (c.governed or exists (select from change where workspace = c.workspace and commit = c.head
                                                                    and (is_rule_name(name_in(path)) or kind = 'rename'
                                                                         and (is_folder or is_rule_name(name_in(old_path)))))) then
        select * into unchecked, terms from check_commit(c, _steps, _notes);
        if unchecked is not null then
            return;
        end if;
    end if;
    if step ->> 'do' = 'rehearse' then
        perform fail('rehearsed', 'It would have landed.');
    end if;
    if has_announced_moves then
        copied := begin_announced_moves(c);
    end if;
    if has_anchored_hides and not c.frozen and (has_renamed or copied is not null or is_change_set) then
        perform keep_moved_hidden(c, moves_in_commit(on_main(c)) || copied
                                     || case when is_change_set then arrivals_in_commit(on_main(c)) end);
    end if;
    if layer <> 0 then
        update branch set head = c.head where workspace = c.workspace and id = layer;
        update request set message = _message
         where workspace = c.workspace and branch = layer and written = c.head and _message is not null
           and (message is null or lease = c.lease and not submitted);
    end if;
    if step ->> 'do' in ('merge', 'approve') then
        approved := (step ->> 'request')::integer;
        all_writers := nullif(array(
            select distinct unnest(writers) from change where workspace = c.workspace and commit = c.head), '{}');
    end if;
    if _notes ? 'reads' then
        reads := jsonb_path_query_array(_notes, '$.reads[last - 499 to last]');
    end if;
    insert into commit values (
        c.workspace, c.head, layer, c.save, coalesce(author, c.agent), c.lease, _retry_key, first_id,
        clock_timestamp(), _message, case when author <> c.agent then c.agent end, approved, all_writers, reads);
    if c.has_quota then
        perform require_within_quota(c);
    end if;
    perform pg_notify(c.channel || '_commits', c.head::text), commit_durably();
    reply := json_build_array(news(c, _cursor, _view),
                              json_build_array(c.head, c.save, first_id, updated[1], updated[2], terms,
                                               case when layer <> 0 then request_of(c, layer, c.head) end,
                                               case when terms is not null and steps = 1 and not step ? 'edit' then
                                                   (select write_terms(c, v, false) from newest_version(c, made[1]) v) end,
                                               case when c.has_quota and steps = 1 and not step ? 'edit' then
                                                   (select quota_room(c, v) from newest_version(c, made[1]) v) end));
end $$;

-- `_notes` may have what was read, and the verdicts of checks. If any verdict is missing or a rule is broken, nothing
-- is committed and the answer says so. That is no error, since the server would log it, and it holds files' bytes.
create function api_commit(_secret bytea, _cursor bigint, _view integer, _epoch integer, _retry_key bigint,
                           _save bigint, _time bigint, _message text, _steps jsonb, _notes jsonb default '{}')
returns json language plpgsql as $$
declare
    done record;
    c caller;
begin
    begin
        done := apply_commit(_secret, _cursor, _view, _epoch, _retry_key, _save, _time, _message, _steps, _notes);
        if done.unchecked is not null then
            perform fail('unchecked', '');
        end if;
        return done.reply;
    exception
        when sqlstate 'CFUNC' then
            return json_build_array(news(authenticate(_secret), _cursor, _view), null, done.unchecked);
        when sqlstate 'CFREV' then
            c := authenticate_locked(_secret);
            if c.branch <> 0 or length(_secret) > 32 then
                raise;
            end if;
    end;
    -- An agent with no proposals has changed a rule.
    perform start_proposing(c, agent_named(c.workspace, c.name));
    return api_commit(_secret, _cursor, _view, _epoch, _retry_key, _save, _time, _message, _steps, _notes);
end $$;
