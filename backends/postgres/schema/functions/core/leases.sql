-- Leases: how a client becomes an agent, stays one, and leaves.

-- [installation, schema version, oldest client, store]
create function api_hello() returns json language sql stable
    return (select json_build_array(id, (select max(number) from migration),
                                    (select max(oldest_client) from migration), store) from installation);

-- The client chooses the secret, so asking twice makes one lease.
create function start_lease(a agent, t token, _secret bytea) returns void language plpgsql as $$
begin
    if length(_secret) <> 32 then
        perform fail('EINVAL', 'A lease''s secret has 32 bytes.');
    end if;
    insert into lease (workspace, agent, token, hash, since, expires, token_expires)
    select a.workspace, a.id, t.id, sha256(_secret), head, now() + interval '1 minute',
           coalesce(t.expires, 'infinity')
      from workspace where id = a.workspace
    on conflict do nothing;
end $$;

-- The owner's token may act as any agent. `_workspace` and `_agent` may be null: the token names both.
create function api_open_lease(_token text, _workspace text, _agent text, _secret bytea) returns void
language plpgsql as $$
declare
    digest bytea := sha256(convert_to(_token, 'UTF8'));
    t token;
    w workspace;
    a agent;
begin
    -- Under the lock, so that a revocation cannot miss this lease.
    select * into w from workspace where id = (select workspace from token where hash = digest) for no key update;
    select * into t from token where hash = digest and revoked is null and expires > clock_timestamp();
    if not found then
        perform fail('EACCES', 'The token is unknown, revoked or expired.',
                     _hint => 'Ask the owner for a new one (mountctl agent token NAME).');
    elsif w.name <> _workspace then
        perform fail('EACCES', format('The token is for workspace %s, not %s.', w.name, _workspace),
                     _hint => 'Use a token of that workspace.');
    end if;
    select * into a from agent where workspace = w.id and id = t.agent;
    if a.name <> _agent then
        if a.id <> w.owner then
            perform fail('EACCES', format('The token is %s''s and cannot act as %s.', a.name, _agent),
                         _hint => 'Use that agent''s token.');
        end if;
        a := agent_named(w.id, _agent);
    end if;
    perform start_lease(a, t, _secret);
end $$;

-- The heartbeat. A lease that had expired goes on without its locks.
-- The reply is [lease, workspace id, workspace, agent id, agent, channel, epoch, head, view, locks held,
-- roll call, quota, encoding]. `_in_use` is [horizon, open files, snapshot, the last roll call that it has answered, its own last
-- commit, the inodes that it is still saving]. `_client` is its release, and `_schema` the last migration that it knows.
create function api_renew(_secret bytea, _seconds double precision, _host text, _pid integer, _mount text,
                          _in_use jsonb, _client text default null, _schema integer default null)
returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    ends timestamptz := clock_timestamp() + make_interval(secs => least(_seconds, 600));
begin
    update lease set expires = ends where workspace = c.workspace and id = c.lease and expires > clock_timestamp();
    if not found then
        c := authenticate_locked(_secret);
        perform reap_locks(c.workspace);
    end if;
    update lease set expires = ends, host = _host, pid = _pid, mount = _mount, client = _client, client_schema = _schema,
                     horizon = coalesce((_in_use ->> 0)::bigint, c.head), snapshot = (_in_use ->> 2)::bigint,
                     open_files = (select jsonb_agg(jsonb_build_array((file ->> 0)::bigint, (file ->> 1)::bigint))
                                     from jsonb_array_elements(_in_use -> 1) file),
                     roll_call = coalesce((_in_use ->> 3)::bigint, 0), saved = coalesce((_in_use ->> 4)::bigint, 0),
                     saving = array(select jsonb_array_elements_text(_in_use -> 5)::bigint)
     where workspace = c.workspace and id = c.lease;
    return (select json_build_array(
                c.lease, c.workspace, w.name, c.agent, c.name, c.channel, l.epoch, w.head, c.view_number,
                (select coalesce(json_agg(json_build_array(inode, kind, owner, branch)), '[]') from lock
                  where workspace = c.workspace and lease = c.lease and not waiting), w.roll_call,
                (select json_build_array(most_bytes, most_files) from agent where workspace = c.workspace and id = c.agent),
                encoding_json(c))
              from workspace w join lease l on l.workspace = w.id where w.id = c.workspace and l.id = c.lease);
end $$;

-- What notifications would tell a client that cannot get them: [head, view, epoch, roll call, when it was last
-- granted a lock, whether it waits for one].
create function api_pulse(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select json_build_array(c.head, c.view_number, c.epoch, (select roll_call from workspace where id = c.workspace),
                                    max(since) filter (where not waiting), coalesce(bool_or(waiting), false))
              from lock where workspace = c.workspace and lease = c.lease);
end $$;

-- A lease that changed nothing leaves no row.
create function api_close_lease(_secret bytea) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    if exists (select from lock where workspace = c.workspace and lease = c.lease) then
        c := authenticate_locked(_secret);
        delete from lock where workspace = c.workspace and lease = c.lease;
        perform serve_waiters(c.workspace);
    end if;
    update lease set ended = now() where workspace = c.workspace and id = c.lease;
    delete from lease where workspace = c.workspace and id = c.lease
                        and not exists (select from commit where lease = c.lease);
end $$;

-- Asks every mount to report what it has open and what it has read, and answers the call's number.
create function api_call_roll(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'audit, collect garbage or purge');
    number bigint;
begin
    update workspace set roll_call = roll_call + 1 where id = c.workspace returning roll_call into number;
    perform pg_notify(c.channel, 'leases');
    return to_json(number);
end $$;

-- How many live leases have yet to answer a roll call: mounts, and any other that may have blocks to give up.
create function api_count_absent(_secret bytea, _roll_call bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select to_json(count(*)) from lease
             where workspace = c.workspace and c.is_owner and ended is null
               and least(expires, token_expires) > clock_timestamp() and roll_call < _roll_call
               and (mount is not null or id <> c.lease and id in (
                        select lease from block where workspace = c.workspace and not used and not doomed)));
end $$;

-- Who has the workspace mounted: [agent, person, host, since]
create function api_present(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(a.name, a.person, l.host, l.started) order by a.name, l.id), '[]')
              from lease l join agent a on a.workspace = l.workspace and a.id = l.agent
             where l.workspace = c.workspace and l.mount is not null and l.ended is null
               and least(l.expires, l.token_expires) > clock_timestamp());
end $$;

-- The live leases of one agent, or with null of all: [workspace, id, agent, host, pid, mount, release, schema version,
-- started]
create function live_leases(_workspace integer, _agent integer, _except bigint) returns setof json language sql stable as $$
    select json_build_array(w.name, l.id, a.name, l.host, l.pid, l.mount, l.client, l.client_schema, l.started)
      from lease l join agent a on a.workspace = l.workspace and a.id = l.agent join workspace w on w.id = l.workspace
     where l.workspace = _workspace and l.agent = coalesce(_agent, l.agent) and l.id is distinct from _except
       and l.host is not null and l.ended is null and least(l.expires, l.token_expires) > clock_timestamp()
     order by l.id
$$;

-- The owner sees every other lease, and any other agent its own.
create function api_leases(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return to_json(array(select live_leases(c.workspace, case when not c.is_owner then c.agent end, c.lease)));
end $$;

create function admin_leases() returns json language sql stable
    return to_json(array(select live_leases(id, null, null) from workspace order by name));
