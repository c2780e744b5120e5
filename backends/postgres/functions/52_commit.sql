-- The only way to change a tree: one call, one transaction, one commit.

-- Who wrote what a stale save had not seen. After a merge, the bytes that it finds are its own lease's.
create function other_author(c caller, theirs version) returns integer language plpgsql stable as $$
declare
    number_of bigint;
    author integer;
begin
    for number_of in select theirs.written union all (
        select commit from change
         where document = theirs.document and workspace = c.workspace and commit <= theirs.born and kind <> 'set'
         order by commit desc limit 100)
    loop
        select agent into author from commit
         where workspace = c.workspace and number = number_of and lease <> c.lease;
        exit when found;
    end loop;
    return coalesce(author, c.agent);
end $$;

create function record_stale_save(c caller, _step jsonb, _inode bigint) returns void language plpgsql as $$
declare
    theirs version := visible_version(c, (_step ->> 'their_inode')::bigint, (_step ->> 'their_version')::bigint);
begin
    if not exists (select from change where workspace = c.workspace and commit = c.head and inode = _inode) then
        perform fail('EINVAL', 'A stale save is recorded only by the commit that makes it.');
    end if;
    -- A later flush of the same save replaces the earlier one's record.
    insert into conflict values (c.workspace, c.save, c.head, _step ->> 'outcome', _step ->> 'reason', _inode,
                                 theirs.inode, theirs.born, other_author(c, theirs), bytes_of(_step, 'submitted'))
    on conflict (workspace, save) do update
        set (commit, outcome, reason, inode, their_inode, their_version, their_agent, submitted, resolved)
          = (excluded.commit, excluded.outcome, excluded.reason, excluded.inode, excluded.their_inode,
             excluded.their_version, excluded.their_agent, excluded.submitted, null);
end $$;

-- Step i may use the number first_id + i for what it makes. A later step names that inode as -(i + 1).
create function inode_in(_step jsonb, _key text, _first_id bigint) returns bigint language sql immutable
    return case when (_step ->> _key)::bigint < 0 then _first_id - (_step ->> _key)::bigint - 1
                else (_step ->> _key)::bigint end;

-- The answer is [commit, save, first id, the commit that wrote the bytes that the last update found].
create function api_commit(_secret bytea, _cursor bigint, _view integer, _epoch integer, _retry_key bigint,
                           _save bigint, _time bigint, _message text, _steps jsonb) returns json
language plpgsql as $$
declare
    steps integer := jsonb_array_length(_steps);
    c caller;
    earlier commit;
    first_id bigint;
    found_written bigint;
    step jsonb;
begin
    -- Takes the workspace's lock, and only then reads the caller, so that a revocation cannot be missed.
    update workspace set head = head + 1, last_id = last_id + steps
     where id = (select workspace from lease where hash = sha256(_secret))
    returning last_id - steps + 1 into first_id;
    c := authenticate(_secret);
    select * into earlier from commit where lease = c.lease order by retry_key desc limit 1;
    if earlier.retry_key = _retry_key then
        update workspace set head = head - 1 where id = c.workspace returning head into c.head;
        return json_build_array(news(c, _cursor, _view),
                                json_build_array(earlier.number, earlier.save, earlier.first_id, null));
    elsif earlier.retry_key > _retry_key then
        perform fail('EIO', 'This change was given up, and a later one has landed.');
    elsif c.expired or c.epoch <> _epoch then
        perform fail('renew', 'The lease must be renewed.');
    elsif (steps between 1 and 20000) is not true or length(_message) > 4096 then
        perform fail('E2BIG', 'A commit has 1 to 20,000 steps, and a message at most 4,096 characters.');
    end if;
    c.time := _time;
    c.save := c.head;
    if _save = earlier.save then
        c.save := _save;
    elsif _save is not null then
        c.save := coalesce((select save from commit
                             where workspace = c.workspace and number = _save and lease + 0 = c.lease), c.head);
    end if;
    for i in 0 .. steps - 1 loop
        step := _steps -> i;
        c.step := i;
        c.id := first_id + i;
        case step ->> 'do'
            when 'make' then perform step_make(c, step, inode_in(step, 'parent', first_id));
            when 'update' then found_written := step_update(c, step, inode_in(step, 'inode', first_id));
            when 'link' then
                perform step_link(c, step, inode_in(step, 'parent', first_id), inode_in(step, 'inode', first_id));
            when 'remove' then perform step_remove(c, step, inode_in(step, 'parent', first_id));
            when 'rename' then perform step_rename(c, step, inode_in(step, 'parent', first_id));
            when 'stale' then perform record_stale_save(c, step, inode_in(step, 'inode', first_id));
        end case;
    end loop;
    insert into commit values (c.workspace, c.head, c.branch, c.save, c.agent, c.lease, _retry_key, first_id,
                               clock_timestamp(), _message);
    perform pg_notify(c.channel || '_commits', c.head::text), commit_durably();
    return json_build_array(news(c, _cursor, _view), json_build_array(c.head, c.save, first_id, found_written));
end $$;
