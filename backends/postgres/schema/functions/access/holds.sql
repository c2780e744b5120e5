-- Holds, which are locks on paths that bind every other agent; and listing and breaking both sorts of lock.

create function duration_text(_seconds numeric) returns text language sql immutable
    return case when _seconds < 120 then _seconds::text || ' s' when _seconds < 7200 then ceil(_seconds / 60)::text || ' minutes'
                else ceil(_seconds / 3600)::text || ' hours' end;

create function require_unheld(c caller, _path bytea) returns void language plpgsql stable as $$
declare
    h record;
begin
    select hold.path, hold.until, a.name into h
      from hold join agent a on a.workspace = hold.workspace and a.id = hold.agent
     where hold.workspace = c.workspace and hold.agent <> c.agent and hold.until > clock_timestamp()
       and (is_within(_path, hold.path) or is_within(hold.path, _path))
     order by hold.until desc limit 1;
    if found then
        perform refuse('EBUSY', _path, format('%s has locked %s for another %s. Wait, or ask %1$s to unlock it.',
            h.name, case when is_within(_path, h.path) then shown(h.path) else 'something in it' end,
            duration_text(ceil(extract(epoch from h.until - clock_timestamp())))), '');
    end if;
end $$;

create function api_hold(_secret bytea, _path bytea, _seconds double precision) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    ends timestamptz := clock_timestamp() + make_interval(secs => _seconds);
begin
    if (_seconds > 0 and _seconds <= 7 * 86400) is not true then
        perform fail('EINVAL', 'A lock lasts at most 7 days. Ask for a shorter time, and lock again to extend it.');
    end if;
    perform require_unpaused(c), require_access(on_main(c), _path, is_folder_at(on_main(c), _path, false), level_write());
    delete from hold where workspace = c.workspace and (until < clock_timestamp() or path = _path);
    insert into hold (workspace, path, agent, since, until) values (c.workspace, _path, c.agent, now(), ends);
    update workspace set held_until = greatest(held_until, ends) where id = c.workspace;
    return to_json(ends);
end $$;

create function api_release_hold(_secret bytea, _path bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
begin
    delete from hold where workspace = c.workspace and path = _path and agent = c.agent and until > clock_timestamp();
    return to_json(found);
end $$;

-- [path, kind, agent, exclusive, waiting, first, last, since, until, host, pid]
create function api_locks(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(b64(path), kind, name, exclusive, waiting, first, last,
                                                      since, until, host, pid) order by path, waiting, id), '[]')
      from (select coalesce(k.path, visible_path(c, v)) as path, k.kind, a.name, k.exclusive, k.waiting, k.first, k.last, k.since,
                   null::timestamptz as until, l.host, k.pid, k.id
              from lock k
              join lease l on l.workspace = k.workspace and l.id = k.lease
              join agent a on a.workspace = l.workspace and a.id = l.agent
              left join newest_version(c, k.inode) v on true
             where k.workspace = c.workspace and k.branch = frozen_branch(c) and l.ended is null
               and l.expires > clock_timestamp() and k.kind <> 'turn'
               and case when k.path is null then can_see(c, v)
                        else in_view(c, k.path, false) and not exists (
                            select from source s
                             where s.workspace = c.workspace and s.removed is null and is_within(k.path, s.path)
                               and not may_see_rows_of(c, s.id, l.agent)) end
            union all
            select h.path, 'path', a.name, true, false, null, null, h.since, h.until, null, null, h.id
              from hold h join agent a on a.workspace = h.workspace and a.id = h.agent
             where h.workspace = c.workspace and h.until > clock_timestamp()
               and in_view(c, h.path, is_folder_at(c, h.path, false))) everything);
end $$;

-- The owner may break any lock, and an agent its own. Answers how many there were.
create function api_break_locks(_secret bytea, _path bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    broken integer;
begin
    with holds as (
        delete from hold
         where workspace = c.workspace and path = _path and until > clock_timestamp()
           and (c.is_owner or agent = c.agent)
        returning id
    ), locks as (
        delete from lock k using lease l
         where k.workspace = c.workspace and k.branch = frozen_branch(c) and not k.waiting
           and l.workspace = k.workspace and l.id = k.lease
           and (c.is_owner or l.agent = c.agent)
           and (k.path = _path or k.inode = (resolve(c, _path)).inode
                or (select visible_path(c, v) from newest_version(c, k.inode) v) = _path)
        returning k.lease
    ), fenced as (
        update lease set epoch = epoch + 1 where workspace = c.workspace and id in (select lease from locks)
    )
    select (select count(*) from holds) + (select count(*) from locks) into broken;
    perform serve_waiters(c.workspace), pg_notify(c.channel, 'leases');
    return to_json(broken);
end $$;
