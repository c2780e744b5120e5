-- Access levels, and the level that the caller's view gives at a path.

-- The access levels, in rising order. The planner folds each call into its number, which is what a view stores.
-- The first three occur only in an agent's rules as they were given. They must agree with `Level` in Python.
create function level_git() returns integer language sql immutable return -3;
create function level_group() returns integer language sql immutable return -2;
create function level_local() returns integer language sql immutable return -1;
create function level_hide() returns integer language sql immutable return 0;
create function level_read() returns integer language sql immutable return 1;
create function level_append() returns integer language sql immutable return 2;
create function level_propose() returns integer language sql immutable return 3;
create function level_write() returns integer language sql immutable return 4;

create function access_at(c caller, _path bytea, _is_folder boolean) returns integer
language plpgsql stable as $$
declare
    subject text;
    r rule;
    leads_somewhere boolean := _path = '';
begin
    if c.rules is null then
        return level_write();
    end if;
    subject := subject_of(_path, _is_folder);
    for i in reverse cardinality(c.rules) .. 1 loop
        r := c.rules[i];
        if matches(r.glob, _path, subject) then
            return greatest(r.access, case when leads_somewhere then level_read() else level_hide() end);
        end if;
        if _is_folder and r.access > level_hide() and not leads_somewhere then
            leads_somewhere := subject ~ any((r.glob).stems);
        end if;
    end loop;
    return case leads_somewhere when true then level_read() when false then level_hide() end;
end $$;

create function in_view(c caller, _path bytea, _is_folder boolean) returns boolean language sql stable
    return access_at(c, _path, _is_folder) > level_hide();

-- All that decides access beneath a folder: the access of the rule that covers it, then each later rule
-- that is partly matched and could differ, as access:rule:stem. Equal signatures mean equal access.
create function access_signature(c caller, _path bytea) returns text[] language plpgsql stable as $$
declare
    subject text := subject_of(_path, true);
    result text[] := array[level_hide()::text];
    r rule;
begin
    for i in 1 .. cardinality(c.rules) loop
        r := c.rules[i];
        if matches(r.glob, _path, subject) then
            result := array[r.access::text];
        elsif result <> array[r.access::text] then
            for j in 1 .. cardinality((r.glob).stems) loop
                if subject ~ (r.glob).stems[j] then
                    result := result || format('%s:%s:%s', r.access, i, j);
                end if;
            end loop;
        end if;
    end loop;
    return result;
end $$;

create function level_of(_signature_part text) returns integer language sql immutable
    return left(_signature_part, 1)::integer;

create function is_seen_whole(c caller, _folder bytea) returns boolean language sql stable
    return (c).rules is null or not (c).frozen
       and access_signature(c, _folder) <@ array[level_read(), level_append(), level_propose(), level_write()]::text[];

create function may_add_beneath(c caller, _path bytea) returns boolean language sql stable
    return (c).rules is null or exists (
        select from unnest(access_signature(c, _path)) part
         where level_of(part) in (level_append(), level_write()) or level_of(part) = level_propose() and (c).branch <> 0);

create function refuse_write(c caller, _path bytea, _access integer) returns void language sql stable
    return refuse(case _access when level_propose() then 'review' else 'EACCES' end, _path, format(case _access
        when level_propose() then '%s may only propose changes there. Submit them as a request.'
        when level_append() then '%s may only add to it. Append with >>, or ask the owner for write access.'
        else '%s may not write there. Write where .vfs/status says you may, or ask the owner for access.'
    end, c.name));

-- In a branch, `propose` is as good as `write`, and holds do not bind.
create function require_access(c caller, _path bytea, _is_folder boolean, _needed integer) returns void
language plpgsql stable as $$
declare
    access integer := access_at(c, _path, _is_folder);
begin
    if access < _needed and access <> level_propose()
       or access = level_propose() and c.branch = 0 and _needed > level_read() then
        perform refuse_write(c, _path, access);
    end if;
    if c.holds_exist and c.branch = 0 then
        perform require_unheld(c, _path);
    end if;
end $$;
