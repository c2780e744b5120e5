-- Locks that the kernel asks for. A release hands the lock to the waiters, in order, in the same transaction.

create function locks_conflict(a lock, b lock) returns boolean language sql immutable
    return (a).kind = (b).kind and (a).branch = (b).branch and ((a).lease, (a).owner) <> ((b).lease, (b).owner)
       and ((a).exclusive or (b).exclusive) and (a).first <= (b).last and (b).first <= (a).last;

-- What stands in the way of a request. One that can wait also stays behind earlier waiters, unless its
-- owner or its process already holds a lock: they may be waiting for that, directly or through others.
create function blockers(wanted lock) returns setof lock language sql stable as $$
    select * from lock l
     where l.workspace = wanted.workspace and l.inode = wanted.inode and locks_conflict(l, wanted)
       and (not l.waiting or wanted.waiting and l.id < wanted.id and not exists (
            select from lock own
             where own.workspace = wanted.workspace and own.lease = wanted.lease and not own.waiting
               and (own.kind = wanted.kind and own.owner = wanted.owner or own.pid = nullif(wanted.pid, 0))))
$$;

-- Takes a range out of what an owner holds.
create function cut_locks(cut lock) returns void language sql as $$
    with gone as (
        delete from lock l
         where l.workspace = cut.workspace and l.inode = cut.inode and l.kind = cut.kind and l.lease = cut.lease
           and l.owner = cut.owner and l.branch = cut.branch and not l.waiting
           and l.first <= cut.last and cut.first <= l.last
        returning *)
    insert into lock (workspace, inode, kind, lease, owner, pid, exclusive, first, last, waiting, since, branch, path)
    select workspace, inode, kind, lease, owner, pid, exclusive, first, cut.first - 1, false, since, branch, path
      from gone where first < cut.first
    union all
    select workspace, inode, kind, lease, owner, pid, exclusive, least(cut.last, last - 1) + 1, last, false, since, branch, path
      from gone where last > cut.last
$$;

-- Makes a request held, joined with the owner's ranges of the same sort that it touches.
create function grant_lock(wanted lock) returns void language plpgsql as $$
begin
    select least(min(first), wanted.first), greatest(max(last), wanted.last) into wanted.first, wanted.last
      from lock l
     where l.workspace = wanted.workspace and l.inode = wanted.inode and l.kind = wanted.kind
       and l.lease = wanted.lease and l.owner = wanted.owner and l.branch = wanted.branch and not l.waiting
       and l.exclusive = wanted.exclusive and l.first - 1 <= wanted.last and wanted.first - 1 <= l.last;
    delete from lock where workspace = wanted.workspace and inode = wanted.inode and id = wanted.id;
    perform cut_locks(wanted);
    wanted.waiting := false;
    wanted.since := clock_timestamp();
    insert into lock overriding system value values (wanted.*);
end $$;

create function serve_waiters(_workspace integer) returns void language plpgsql as $$
declare
    waiter lock;
begin
    for waiter in select * from lock where workspace = _workspace and waiting order by id loop
        if not exists (select from blockers(waiter)) then
            perform grant_lock(waiter), pg_notify(channel, 'lock ' || waiter.lease) from workspace where id = _workspace;
        end if;
    end loop;
end $$;

-- Frees what expired and ended leases hold. The new epoch stops their holders' late changes.
create function reap_locks(_workspace integer) returns void language plpgsql as $$
begin
    with gone as (
        delete from lock k
         where k.workspace = _workspace and (
            select l.ended is not null or least(l.expires, l.token_expires) < clock_timestamp()
              from lease l where l.workspace = _workspace and l.id = k.lease)
        returning k.lease)
    update lease set epoch = epoch + 1 where workspace = _workspace and id = any(array(select lease from gone));
    if found then
        perform serve_waiters(_workspace);
    end if;
end $$;

create function would_deadlock(wanted lock) returns boolean language sql stable
    return exists (
        with recursive awaited (lease, owner) as (
            select b.lease, b.owner from blockers(wanted) b where not b.waiting
            union
            select b.lease, b.owner
              from awaited a
              join lock w on w.workspace = (wanted).workspace and w.lease = a.lease and w.owner = a.owner
                         and w.waiting and w.kind = 'range', blockers(w) b
             where not b.waiting)
        select from awaited where lease = (wanted).lease and owner = (wanted).owner);

create function lock_in(c caller, _request jsonb) returns lock language sql stable
    return row((c).workspace, null, (_request ->> 'inode')::bigint, _request ->> 'kind', (c).lease,
               (_request ->> 'owner')::bigint, (_request ->> 'pid')::integer, (_request ->> 'exclusive')::boolean,
               (_request ->> 'first')::bigint, (_request ->> 'last')::bigint, false, clock_timestamp(),
               frozen_branch(c), bytes_of(_request, 'path'))::lock;

create function require_lockable(c caller, wanted lock) returns void language plpgsql stable as $$
begin
    if wanted.path is null then
        perform visible_version(c, wanted.inode, c.head);
    elsif not in_view(c, wanted.path, false) or wanted.inode is distinct from lock_inode(c, wanted) then
        perform missing();
    end if;
end $$;

create function holder_json(c caller, l lock) returns json language sql stable
    return (select json_build_array(a.name, (l).exclusive, (l).first, (l).last,
                                    case when (l).lease = (c).lease then (l).pid else 0 end)
              from lease s join agent a on a.workspace = s.workspace and a.id = s.agent
             where s.workspace = (l).workspace and s.id = (l).lease);

create function is_same_wait(a lock, b lock) returns boolean language sql immutable
    return (a).waiting and ((a).kind, (a).lease, (a).owner, (a).exclusive, (a).first, (a).last, (a).branch)
                         = ((b).kind, (b).lease, (b).owner, (b).exclusive, (b).first, (b).last, (b).branch);

-- A client counts the connections that it has given up. A request from one of them must not undo a later one.
create function refuse_late(c caller, _generation bigint) returns void language plpgsql as $$
declare
    latest bigint := (select generation from lease where workspace = c.workspace and id = c.lease);
begin
    if _generation < latest then
        raise serialization_failure using message = 'a later request has overtaken this one';
    elsif _generation > latest then
        update lease set generation = _generation where workspace = c.workspace and id = c.lease;
    end if;
end $$;

-- Answers null when the lock is held, and else who is in the way. Asking again keeps a waiter's place.
create function api_lock(_secret bytea, _cursor bigint, _view integer, _epoch integer, _generation bigint,
                         _request jsonb, _wait boolean) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    wanted lock := lock_in(c, _request);
    blocker lock;
    queued boolean;
begin
    if c.expired or c.epoch <> _epoch then
        perform fail('renew', 'The lease must be renewed.');
    end if;
    perform refuse_late(c, _generation), require_lockable(c, wanted), reap_locks(c.workspace);
    wanted.waiting := _wait;
    select id into wanted.id from lock l
     where workspace = c.workspace and inode = wanted.inode and is_same_wait(l, wanted);
    queued := found;
    wanted.id := coalesce(wanted.id, nextval('lock_id_seq'));
    select * into blocker from blockers(wanted) order by waiting, first limit 1;
    if not found then
        perform grant_lock(wanted), serve_waiters(c.workspace);
        return json_build_array(invalidations(c, _cursor, _view), null);
    elsif _wait and not queued then
        if wanted.kind = 'range' and would_deadlock(wanted) then
            perform fail('EDEADLK', 'Waiting for this lock would deadlock. Release your other locks first.');
        elsif wanted.kind = 'flock' then
            -- As on Linux, a waiting conversion gives up the old lock, or two of them would never end.
            perform cut_locks(wanted);
        end if;
        insert into lock overriding system value values (wanted.*);
        perform serve_waiters(c.workspace);
    end if;
    return json_build_array(invalidations(c, _cursor, _view), holder_json(c, blocker));
end $$;

create function api_test_lock(_secret bytea, _request jsonb) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    wanted lock := lock_in(c, _request);
begin
    perform require_lockable(c, wanted), reap_locks(c.workspace);
    return (select coalesce(json_agg(holder_json(c, b) order by first), '[]') from blockers(wanted) b);
end $$;

-- Releases a range, or with `_abandon` only leaves the queue. Answers whether the owner still holds
-- part of the file; after `_abandon`, whether the lock had been handed over already.
create function api_unlock(_secret bytea, _generation bigint, _request jsonb, _abandon boolean) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    cut lock := lock_in(c, _request);
begin
    perform refuse_late(c, _generation);
    if _abandon then
        delete from lock l where workspace = c.workspace and inode = cut.inode and is_same_wait(l, cut);
    else
        perform cut_locks(cut);
    end if;
    perform serve_waiters(c.workspace);
    return to_json(exists (
        select from lock l
         where workspace = c.workspace and inode = cut.inode and kind = cut.kind and lease = c.lease
           and owner = cut.owner and branch = cut.branch and not waiting
           and (not _abandon or exclusive = cut.exclusive and first <= cut.first and last >= cut.last)));
end $$;
