-- The only way to change a tree: one call, one transaction, one commit. Read it from the end: `api_commit` calls
-- `apply_commit`, which calls `apply_ops`. The ops are in core/ops.sql, and the hooks that it calls in hooks.sql.

-- Fails as changed if the caller's tree has changed any of the documents since the commit was worked out.
create function op_guard(c caller, _op jsonb) returns void language plpgsql as $$
begin
    perform from change
      where workspace = c.workspace and commit > (_op ->> 'since')::bigint and commit < c.head
        and (branch = c.branch or branch = 0 and not c.frozen)
        and document in (select jsonb_array_elements_text(_op -> 'documents')::bigint)
        and document_visible(c, document) limit 1;
    if found then
        perform fail('changed', 'The files changed meanwhile. Try again.');
    end if;
end $$;

-- A later op names the inode that op i made as -(i + 1).
create function inode_for(_named bigint, _made bigint[]) returns bigint language sql immutable
    return case when _named < 0 then _made[-_named::integer] else _named end;

-- Op i may use the number `_first_id` + i for what it makes. `made` has those inodes, `updated` is what the last
-- update returned, and `layer` is the branch that any op went to.
create function apply_ops(inout c caller, _ops jsonb, _first_id bigint, out made bigint[], out updated bigint[],
                          out layer integer, out has_renamed boolean) language plpgsql as $$
declare
    -- The caller as one op has it.
    w caller;
    op jsonb;
    parent bigint;
    new_parent bigint;
    inode bigint;
    -- The ops before this one have been done together.
    next_op integer := 0;
begin
    layer := 0;
    has_renamed := false;
    for i in 0 .. jsonb_array_length(_ops) - 1 loop
        continue when i < next_op;
        op := _ops -> i;
        -- The even numbers are for a removal from main that an op brings about.
        c.op_number := 2 * i + 1;
        c.id := _first_id + i;
        parent := (op ->> 'parent')::bigint;
        new_parent := (op ->> 'new_parent')::bigint;
        inode := (op ->> 'inode')::bigint;
        if least(parent, new_parent, inode) < 0 then
            parent := inode_for(parent, made);
            new_parent := inode_for(new_parent, made);
            inode := inode_for(inode, made);
        end if;
        if op ? 'alike' then
            next_op := i + make_files(c, _ops, i, (op ->> 'alike')::integer, parent);
            continue when next_op > i;
        end if;
        w := c;
        if c.branch <> 0 and not c.frozen then
            w := before_op(c, op, parent, new_parent, inode);
        end if;
        case op ->> 'do'
            when 'make' then made[i + 1] := op_make(w, op, parent);
            when 'update' then updated := op_update(w, op, inode);
            when 'link' then perform op_link(w, op, parent, inode);
            when 'remove' then perform op_remove(w, op, parent);
            when 'rename' then
                perform op_rename(w, op, parent, new_parent);
                has_renamed := true;
            when 'stale' then perform op_stale(w, op, inode);
            when 'guard' then perform op_guard(c, op);
            when 'dry_run' then null;
            else c := apply_feature_op(c, op, inode);
        end case;
        if w.branch <> 0 then
            perform after_op(w);
            layer := w.branch;
        end if;
    end loop;
end $$;

-- For a commit that is sent again after a lost reply. It gives back the number that `apply_commit` has taken.
create function repeat_reply(c caller, _cursor bigint, _view integer, k commit) returns json language plpgsql as $$
begin
    update workspace set head = head - 1 where id = c.workspace returning head into c.head;
    return json_build_array(invalidations(c, _cursor, _view), json_build_array(
        k.number, k.save, k.first_id, null, null, null, request_of(c, k.branch, k.number)));
end $$;

-- `unchecked` is null if the commit may stand. `constraints` are then those of one folder that it changed.
create type commit_check as (unchecked json, constraints text);

-- The reply is [commit, save, first id, the commit that wrote the bytes that the last update found, the content that it
-- left, the digest of its constraints, the three values of `after_commit`]. With `unchecked`, it must be undone.
create function apply_commit(_secret bytea, _cursor bigint, _view integer, _epoch integer, _retry_key bigint,
                             _save bigint, _time bigint, _message text, _ops jsonb, _notes jsonb,
                             out reply json, out unchecked json) language plpgsql as $$
declare
    op_count integer := jsonb_array_length(_ops);
    last_op jsonb := _ops -> -1;
    is_change_set boolean := last_op ->> 'do' in ('merge', 'approve', 'reverse');
    c caller;
    earlier commit;
    first_id bigint;
    has_anchored_hides boolean;
    has_announced_moves boolean;
    done record;
    checked commit_check;
    extra json[];
begin
    -- Takes the workspace's lock, and only then reads the caller, so that a revocation cannot be missed.
    update workspace ws set head = head + 1, last_id = last_id + op_count
     where id = (select workspace from lease where hash = lease_hash(_secret))
    returning last_id - op_count + 1, ws.has_anchored_hides, ws.has_announced_moves
         into first_id, has_anchored_hides, has_announced_moves;
    c := authenticate(_secret);
    select * into earlier from commit where lease = c.lease order by retry_key desc limit 1;
    if earlier.retry_key = _retry_key then
        reply := repeat_reply(c, _cursor, _view, earlier);
        return;
    elsif earlier.retry_key > _retry_key then
        perform fail('EIO', 'This change was given up, and a later one has landed.');
    elsif c.expired or c.epoch <> _epoch then
        perform fail('renew', 'The lease must be renewed.');
    elsif (op_count between 1 and 250000) is not true or length(_message) > 4096 then
        perform fail('E2BIG', 'A commit has 1 to 250,000 changes, and a message at most 4,096 characters.');
    elsif c.frozen or c.paused then
        perform require_changeable(c);
    end if;
    c.time := _time;
    c.save := case when _save = earlier.save then _save else c.head end;
    if _save is not null and _save is distinct from earlier.save then
        c.save := coalesce((select save from commit
                             where workspace = c.workspace and number = _save and lease + 0 = c.lease), c.head);
    end if;
    done := apply_ops(c, _ops, first_id);
    c := done.c;
    if c.rules is not null and may_have_git(c) then
        perform require_git_writable(c);
    end if;
    if (last_op ->> 'do' <> 'dry_run' or last_op ? 'checked')
       and not c.frozen and (c.has_rule_files or exists (select from changes_to_check(c))) then
        checked := check_commit(c, _ops, _notes);
    end if;
    if checked.unchecked is not null then
        unchecked := checked.unchecked;
        return;
    elsif last_op ->> 'do' = 'dry_run' then
        perform fail('dry_run', 'It would have landed.');
    elsif has_announced_moves or has_anchored_hides and (done.has_renamed or is_change_set) then
        perform follow_commit_moves(c, has_anchored_hides, has_announced_moves, done.has_renamed, is_change_set);
    end if;
    if done.layer <> 0 then
        update branch set head = c.head where workspace = c.workspace and id = done.layer;
    end if;
    insert into commit values (
        c.workspace, c.head, done.layer, c.save, coalesce(c.author, c.agent), c.lease, _retry_key, first_id,
        clock_timestamp(), _message, case when c.author <> c.agent then c.agent end, null, null,
        case when _notes ? 'reads' then jsonb_path_query_array(_notes, '$.reads[last - 499 to last]') end);
    if done.layer <> 0 or is_change_set or checked.constraints is not null or c.has_quota then
        extra := after_commit(c, last_op, done.layer, _message, checked.constraints is not null,
                              case when op_count = 1 and not last_op ? 'edit' then done.made[1] end);
    end if;
    perform pg_notify(c.channel || '_commits', c.head::text), commit_durably();
    reply := json_build_array(invalidations(c, _cursor, _view), json_build_array(
        c.head, c.save, first_id, done.updated[1], done.updated[2], checked.constraints, extra[1], extra[2], extra[3]));
end $$;

-- `_notes` may have what was read, and the results of checks. If any result is missing or a rule is broken, nothing
-- is committed and the answer says so. That is no error, since the server would log it, and it holds files' bytes.
create function api_commit(_secret bytea, _cursor bigint, _view integer, _epoch integer, _retry_key bigint,
                           _save bigint, _time bigint, _message text, _ops jsonb, _notes jsonb default '{}')
returns json language plpgsql as $$
declare
    done record;
    c caller;
begin
    begin
        done := apply_commit(_secret, _cursor, _view, _epoch, _retry_key, _save, _time, _message, _ops, _notes);
        if done.unchecked is not null then
            perform fail('unchecked', '');
        end if;
        return done.reply;
    exception
        when sqlstate 'CFUNC' then
            c := authenticate(_secret);
            return json_build_array(invalidations(c, _cursor, _view), null, done.unchecked);
        when sqlstate 'CFREV' then
            c := authenticate_locked(_secret);
            if c.branch <> 0 or length(_secret) > 32 then
                raise;
            end if;
    end;
    perform before_retry(c);
    return api_commit(_secret, _cursor, _view, _epoch, _retry_key, _save, _time, _message, _ops, _notes);
end $$;
