-- Links that need no token, and public folders.

-- [id, agent, document, path, signature, created, expires, digest]
create function share_json(s share) returns json language sql stable
    return json_build_array((s).id, (select name from agent where workspace = (s).workspace and id = (s).agent),
                            (s).document, b64((s).path), (s).signature, (s).created, nullif((s).expires, 'infinity'),
                            b64((s).digest));

create function api_add_share(_secret bytea, _id text, _document bigint, _path bytea, _is_public boolean,
                              _seconds double precision, _signature text, _digest bytea) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
begin
    if _is_public then
        perform require_owner(c, 'make a folder public');
    elsif not (c.person or c.is_owner) then
        perform fail('EACCES', format('Only a person may share, and %s is not one. Ask the owner.', c.name), _path);
    end if;
    perform require_unpaused(c), require_current_key(_signature);
    delete from share where workspace = c.workspace and expires < clock_timestamp();
    insert into share values (c.workspace, _id, c.agent, _document, _path, _is_public, now(),
                              coalesce(now() + make_interval(secs => _seconds), 'infinity'), _signature, _digest)
    on conflict do nothing;
    if found then
        perform audit(c, 'share', format('%s %s', case when _is_public then 'made public as' else 'made link' end, _id), _path);
    end if;
    return (select share_json(s) from share s where workspace = c.workspace and id = _id and agent = c.agent);
end $$;

-- The owner sees all, and a person their own.
create function api_shares(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(share_json(s) order by created), '[]') from share s
             where workspace = c.workspace and expires > clock_timestamp() and (c.is_owner or c.person and agent = c.agent));
end $$;

create function api_revoke_share(_secret bytea, _id text) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    was bytea;
begin
    delete from share where workspace = c.workspace and id = _id and (c.is_owner or agent = c.agent) returning path into was;
    if found then
        perform audit(c, 'share', 'revoked ' || _id, was);
    end if;
    return to_json(was is not null);
end $$;

-- One link; or with a null id, the public folders. Each holds only while its maker could make it.
create function admin_shares(_workspace text, _id text) returns json language sql stable
    return (select coalesce(json_agg(share_json(s)), '[]')
              from share s join workspace w on w.id = s.workspace join agent a on a.workspace = w.id and a.id = s.agent
             where w.name = _workspace and s.expires > clock_timestamp() and a.removed is null
               and case when _id is null then s.is_public and a.id = w.owner
                        else s.id = _id and not s.is_public and (a.person or a.id = w.owner) end);
