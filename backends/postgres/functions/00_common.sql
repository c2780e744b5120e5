-- Who is calling, and how a call is refused.

create type caller as (
    workspace integer,
    branch integer,
    lease bigint,
    agent integer,
    name text,
    is_owner boolean,
    -- Null when the view is write access to everything.
    rules rule[],
    view_number integer,
    -- Changes up to this commit were made before the lease had its present view.
    since bigint,
    head bigint,
    channel text,
    epoch integer,
    expired boolean,
    holds_exist boolean,
    -- Set while a commit is being made; `head` is then its number.
    save bigint,
    step integer,
    id bigint,
    time bigint
);

-- The SQLSTATE is CF and the errno's number on Linux.
create function fail(_errno text, _message text) returns void language plpgsql stable as $$
begin
    raise exception using message = _message, errcode = 'CF' || case _errno
        when 'EPERM' then '001' when 'ENOENT' then '002' when 'EIO' then '005' when 'E2BIG' then '007'
        when 'EACCES' then '013' when 'EBUSY' then '016' when 'EEXIST' then '017' when 'EXDEV' then '018'
        when 'ENOTDIR' then '020' when 'EISDIR' then '021' when 'EINVAL' then '022' when 'EFBIG' then '027'
        when 'ENOSPC' then '028' when 'EDEADLK' then '035' when 'ENAMETOOLONG' then '036'
        when 'ENOTEMPTY' then '039' when 'ENODATA' then '061' when 'ESTALE' then '116'
        -- These three ask the client to act, and reach no program as they are.
        when 'changed' then 'CHG' when 'renew' then 'RNW' when 'ended' then 'END'
    end;
end $$;

create function shown(_path bytea) returns text language plpgsql stable as $$
begin
    return coalesce(nullif(convert_from(_path, 'UTF8'), ''), '/');
exception when character_not_in_repertoire or untranslatable_character then
    return encode(_path, 'escape');
end $$;

create function b64(_bytes bytea) returns text language sql immutable
    return replace(encode(_bytes, 'base64'), E'\n', '');

create function bytes_of(_object jsonb, _key text) returns bytea language sql immutable
    return decode(_object ->> _key, 'base64');

create function authenticate(_secret bytea) returns caller language plpgsql stable as $$
declare
    c caller;
begin
    select l.workspace, l.branch, l.id, a.id, a.name, a.id = w.owner, case when not a.unrestricted then a.rules end, a.view_number,
           greatest(l.since, a.view_since), w.head, w.channel, l.epoch, l.expires < clock_timestamp(),
           w.held_until > clock_timestamp()
      into c
      from lease l
      join agent a on a.workspace = l.workspace and a.id = l.agent
      join workspace w on w.id = l.workspace
     where l.hash = sha256(_secret) and l.ended is null and l.token_expires > clock_timestamp();
    if not found then
        perform fail('ended', 'This access has ended: its token was revoked or has expired, or its agent '
                              'or workspace was removed. Ask the owner for a new token, then mount again.');
    end if;
    return c;
end $$;

-- Whatever others may act on must survive a crash, even where the server's default says otherwise.
create function commit_durably() returns text language sql
    return case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end;

-- The caller is read after the lock is taken, so a revocation that came first is obeyed.
create function authenticate_locked(_secret bytea) returns caller language plpgsql as $$
begin
    perform commit_durably() from workspace
      where id = (select workspace from lease where hash = sha256(_secret)) for no key update;
    return authenticate(_secret);
end $$;

create function authenticate_owner(_secret bytea, _action text) returns caller language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
begin
    if not c.is_owner then
        perform fail('EACCES', format('Only the workspace''s owner may %s, and you are %s. Ask the owner.',
                                      _action, c.name));
    end if;
    return c;
end $$;
