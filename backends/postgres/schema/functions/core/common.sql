-- Who is calling, and how a call is refused. Nearly every function takes the `caller` first.
--
-- What holds in all of these files:
--  * A mount may call only `api_*`, and the schema's owner also calls `admin_*`. `migrate` gives each `api_*` function
--    generic plans, so a plan that was made while a table was small must still suit it when it is large.
--  * `offset 0` changes no result. It stops the planner from merging a subquery into the query around it, so the
--    subquery is run as written, by the index that its own conditions name.
--  * `workspace + 0`, or `+ 0` on any column, changes no result either. It hides that column from the indexes, so the
--    planner cannot choose one that starts with it over the narrower one that the other conditions name.
--  * The planner inlines a `language sql` function that is one plain expression or one set-returning query. Any other
--    may be planned again in each statement, so a query on a hot path goes in plpgsql, which keeps its plans.

create type caller as (
    workspace integer,
    -- The tree that it sees: this branch's rows, over main as it was at commit `fork_point`.
    branch integer,
    fork_point bigint,
    -- Whether that stands still, as in a branch or the past. Under proposals it does not.
    frozen boolean,
    lease bigint,
    agent integer,
    name text,
    is_owner boolean,
    person boolean,
    paused boolean,
    -- Its view's rules. Null when the view is write access to everything.
    rules rule[],
    view_number integer,
    -- Changes up to this commit were made before the lease had its present view.
    since bigint,
    head bigint,
    channel text,
    epoch integer,
    expired boolean,
    holds_exist boolean,
    has_rule_files boolean,
    -- The workflow step that its lease is for.
    for_step bigint,
    has_quota boolean,
    -- Set while a commit is being made; `head` is then its number.
    save bigint,
    -- The present op's `change.step`, and the number that it may use for what it makes.
    op_number integer,
    id bigint,
    time bigint,
    -- These three are set by hooks.
    request integer,
    manages_sources boolean,
    -- The agent that the commit is credited to, if an op has named one.
    author integer
);

create function the_present() returns bigint language sql immutable
    return 9223372036854775807;

-- The SQLSTATE is CF and the errno's number on Linux. The detail is the path that was refused, in base64.
-- The hint, where there is one, is the message's reason alone; or with no path, the fix that goes after the message.
create function fail(_errno text, _message text, _path bytea default null, _hint text default '') returns void
language plpgsql stable as $$
begin
    raise exception using message = _message, hint = _hint,
                          detail = coalesce(encode(_path, 'base64'), ''), errcode = 'CF' || case _errno
        when 'EPERM' then '001' when 'ENOENT' then '002' when 'EIO' then '005' when 'E2BIG' then '007'
        when 'EACCES' then '013' when 'EBUSY' then '016' when 'EEXIST' then '017' when 'EXDEV' then '018'
        when 'ENOTDIR' then '020' when 'EISDIR' then '021' when 'EINVAL' then '022' when 'EFBIG' then '027'
        when 'ENOSPC' then '028' when 'EROFS' then '030' when 'EDEADLK' then '035'
        when 'ENAMETOOLONG' then '036'
        when 'ENOTEMPTY' then '039' when 'ENODATA' then '061' when 'ESTALE' then '116' when 'EDQUOT' then '122'
        -- These ask the client to act, and reach no program as they are.
        when 'changed' then 'CHG' when 'renew' then 'RNW' when 'ended' then 'END' when 'review' then 'REV'
        when 'dry_run' then 'DRY' when 'unchecked' then 'UNC' when 'unscanned' then 'GIT' when 'closed' then 'CLO'
    end;
end $$;

create function shown(_path bytea) returns text language plpgsql stable as $$
begin
    return coalesce(nullif(convert_from(_path, 'UTF8'), ''), '/');
exception when character_not_in_repertoire or untranslatable_character then
    return encode(_path, 'escape');
end $$;

-- Fails with a message that names the file, says what has become of it, and gives the reason.
create function refuse(_errno text, _path bytea, _reason text, _outcome text default 'not changed: ') returns void
language sql stable
    return fail(_errno, format('%s: %s%s', shown(_path), _outcome, _reason), _path, _reason);

create function b64(_bytes bytea) returns text language sql immutable
    return replace(encode(_bytes, 'base64'), E'\n', '');

create function bytes_of(_object jsonb, _key text) returns bytea language sql immutable
    return decode(_object ->> _key, 'base64');

-- What a client passes as its secret is the lease's 32 bytes, and then the name of a tree, if it wants one.
create function lease_hash(_secret bytea) returns bytea language sql immutable
    return sha256(substring(_secret for 32));

create function agent_name(c caller, _agent integer) returns text language sql stable
    return (select name from agent where workspace = (c).workspace and id = _agent);

create function agent_named(_workspace integer, _name text) returns agent language plpgsql stable as $$
declare
    a agent;
begin
    select * into a from agent where workspace = _workspace and name = _name and removed is null;
    if not found then
        perform fail('ENOENT', format('There is no agent named %s.', _name),
                     _hint => 'See mountctl agent list, or add it with mountctl agent add.');
    end if;
    return a;
end $$;

create function on_main(c caller) returns caller language plpgsql immutable as $$
begin
    c.branch := 0;
    c.fork_point := the_present();
    c.frozen := false;
    return c;
end $$;

create function in_branch(c caller, b branch) returns caller language plpgsql immutable as $$
begin
    c.branch := b.id;
    c.fork_point := coalesce(b.forked_at, the_present());
    c.frozen := b.forked_at is not null;
    -- A merge moves the fork, and what was cached before that is wrong.
    c.since := greatest(c.since, b.forked_at);
    return c;
end $$;

-- The branch that the caller's locks, merge bases and announced moves belong to. Under proposals they are main's.
create function frozen_branch(c caller) returns integer language sql immutable
    return case when (c).frozen then (c).branch else 0 end;

-- The same lease and tree, with another agent's standing.
create function as_agent(c caller, _agent integer) returns caller language plpgsql stable as $$
begin
    select a.id, a.name, a.person, a.id = w.owner, case when not unrestricted then rules end
      into c.agent, c.name, c.person, c.is_owner, c.rules
      from agent a join workspace w on w.id = a.workspace where a.workspace = c.workspace and a.id = _agent;
    return c;
end $$;

-- For work that is no agent's.
create function workspace_caller(_workspace integer) returns caller language plpgsql stable as $$
declare
    c caller;
begin
    select id, head, channel, owner into c.workspace, c.head, c.channel, c.agent from workspace where id = _workspace;
    return as_agent(on_main(c), c.agent);
end $$;

create function may_enter(c caller, b branch) returns boolean language sql immutable
    return (b).removed is null and (b).id > 0 and case (b).kind
        when 'branch' then (c).is_owner or (b).agent = (c).agent or (b).guests is null or (c).agent = any((b).guests)
        when 'transaction' then (b).lease = (c).lease
        else false end;

-- A tree is `main`, which leaves the caller's proposals out, `at N` or `branch ID`. Null if there is none.
create function in_tree(c caller, _tree text) returns caller language plpgsql stable as $$
declare
    number bigint := substring(_tree from '^(?:at|branch) ([0-9]{1,18})$');
    b branch;
begin
    if _tree = '' then
        return c;
    elsif _tree = 'main' then
        return on_main(c);
    elsif _tree like 'at %' and number <= c.head then
        c.branch := 0;
        c.fork_point := number;
        c.frozen := true;
        return c;
    end if;
    select * into b from branch where workspace = c.workspace and id = number and _tree like 'branch %';
    return case when may_enter(c, b) then in_branch(c, b) end;
end $$;

create function authenticate(_secret bytea) returns caller language plpgsql stable as $$
declare
    c caller;
    tree caller;
begin
    select l.workspace, a.proposals, the_present(), false, l.id, a.id, a.name, a.id = w.owner and not l.restrained,
           a.person and not l.restrained, a.paused,
           case when not a.unrestricted then a.rules end, a.view_number, greatest(l.since, a.view_since), w.head,
           w.channel, l.epoch, l.expires < clock_timestamp(), w.held_until > clock_timestamp(), w.governed, l.step,
           coalesce(a.most_bytes, a.most_files) is not null
      into c
      from lease l
      join agent a on a.workspace = l.workspace and a.id = l.agent
      join workspace w on w.id = l.workspace
     where l.hash = lease_hash(_secret) and l.ended is null and l.token_expires > clock_timestamp();
    if not found then
        perform fail('ended', 'This access has ended: its token was revoked or has expired, or its agent '
                              'or workspace was removed. Ask the owner for a new token, then mount again.');
    elsif length(_secret) > 32 then
        tree := in_tree(c, encode(substring(_secret from 33), 'escape'));
        if tree.workspace is null then
            perform fail('ESTALE', removal_message(c, encode(substring(_secret from 33), 'escape')));
        end if;
        return tree;
    end if;
    return c;
end $$;

create function require_unpaused(c caller) returns void language plpgsql stable as $$
begin
    if c.paused then
        perform fail('EACCES', format('%s is paused, and may read but not write. Ask the owner to run '
                                      'mountctl agent resume %1$s.', c.name));
    end if;
end $$;

create function require_changeable(c caller) returns void language plpgsql stable as $$
begin
    if c.frozen and c.branch = 0 then
        perform fail('EROFS', 'The past is read-only. Copy the file out, or restore it.');
    end if;
    perform require_unpaused(c);
end $$;

-- Whatever others may act on must survive a crash, even where the server's default says otherwise.
create function commit_durably() returns text language sql
    return case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end;

-- The caller is read after the lock is taken, so a revocation that came first is obeyed.
create function authenticate_locked(_secret bytea) returns caller language plpgsql as $$
begin
    perform commit_durably() from workspace
      where id = (select workspace from lease where hash = lease_hash(_secret)) for no key update;
    return authenticate(_secret);
end $$;

create function require_owner(c caller, _action text) returns caller language plpgsql stable as $$
begin
    if not c.is_owner then
        perform fail('EACCES', format('Only the workspace''s owner may %s, and you are %s. Ask the owner.',
                                      _action, c.name));
    end if;
    return c;
end $$;

create function authenticate_owner(_secret bytea, _action text) returns caller language plpgsql as $$
begin
    return require_owner(authenticate_locked(_secret), _action);
end $$;

create function audit(c caller, _action text, _detail text, _path bytea default null) returns void
language sql as $$
    insert into audit (workspace, time, agent, lease, action, path, detail)
    values (c.workspace, clock_timestamp(), c.agent, c.lease, _action, _path, _detail)
$$;
