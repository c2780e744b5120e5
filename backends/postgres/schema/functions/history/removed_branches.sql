-- Removed branches and failed transactions. One that holds unmerged work keeps its rows, and can be restored until
-- the retention of its files, counted from its removal, has ended.

-- Null while it is in use. A transaction whose process has died needs nobody to remove it.
create function removal_time(b branch) returns timestamptz language plpgsql stable as $$
declare
    l lease;
begin
    if b.removed is not null or b.kind <> 'transaction' then
        return b.removed;
    end if;
    select * into l from lease where workspace = b.workspace and id = b.lease;
    return case when l.id is null then b.created
                when l.ended is not null or l.expires < clock_timestamp() then least(l.ended, l.expires) end;
end $$;

create function has_overlay(b branch) returns boolean language sql stable
    return exists (select from drafted where workspace = (b).workspace and branch = (b).id)
        or exists (select from outside_change where workspace = (b).workspace and branch = (b).id);

create function has_unmerged_work(c caller, b branch) returns boolean language sql stable
    return has_overlay(b) and exists (select from differences(c, b, null));

create function waits_for_review(b branch) returns boolean language sql stable
    return exists (select from request r
                    where written = (b).head and workspace = (b).workspace and branch = (b).id and is_pending(r));

create function may_restore(c caller, b branch) returns boolean language plpgsql stable as $$
begin
    return b.kind <> 'proposals' and b.id > 0 and not is_withheld(c, b.lease)
       and (c.is_owner or b.agent = c.agent or c.agent = any(writers_of(c, b)));
end $$;

-- NAME@ID, since a name can be used again.
create function branch_reference(b branch) returns text language sql stable
    return format('%s@%s', case (b).kind when 'transaction' then 'txn' else (b).name end, (b).id);

create function restore_command(b branch) returns text language sql stable
    return (select format('mountctl%s branch restore %s', ' --workspace ' || nullif(name, 'main'), branch_reference(b))
              from workspace where id = (b).workspace);

-- [id, reference, who made it, who wrote in it, when it was removed, the command that restores it]
create function removed_branch_json(c caller, b branch) returns json language sql stable
    return json_build_array((b).id, branch_reference(b), agent_name(c, (b).agent),
                            array(select agent_name(c, writer) from unnest(writers_of(c, b)) writer order by 1),
                            removal_time(b), restore_command(b));

create function remove_branch(c caller, b branch) returns void language plpgsql as $$
begin
    if not has_unmerged_work(c, b) then
        perform empty_branch(c, b);
    end if;
    delete from lock where workspace = c.workspace and branch = b.id;
    update branch set removed = coalesce(removal_time(b), now()) where workspace = c.workspace and id = b.id;
    perform pg_notify(c.channel, 'leases');
end $$;

-- Answers the removed branch, or null if it held no work.
create function api_remove_branch(_secret bytea, _id integer) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    b branch;
begin
    select * into b from branch where workspace = c.workspace and id = _id;
    if b.removed is null then
        b := open_branch(c, _id);
        if b.kind = 'branch' then
            perform require_unpaused(c), require_own_branch(c, b), audit(c, 'branch', 'removed ' || b.name);
        end if;
        perform remove_branch(c, b);
    end if;
    return (select removed_branch_json(c, x) from branch x
             where workspace = c.workspace and id = _id and has_overlay(x) and may_restore(c, x));
end $$;

-- The latest `_limit` that the caller may restore, newest first. With `_own`, only those that it wrote in.
create function api_removed_branches(_secret bytea, _own boolean, _limit integer) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    b branch;
    items json[] := '{}';
begin
    for b in select x.*
               from (select branch from drafted where workspace = c.workspace and (not _own or c.agent = any(writers))
                     union
                     select branch from outside_change
                      where workspace = c.workspace and branch <> 0 and (not _own or agent = c.agent)) written,
                    lateral (select * from branch x where workspace = c.workspace and id = written.branch
                                                      and kind <> 'proposals' and removal_time(x) is not null offset 0) x
              order by removal_time(row(x.*)::branch) desc, id desc
    loop
        exit when cardinality(items) >= _limit;
        continue when not may_restore(c, b) or waits_for_review(b) or b.removed is null and not has_unmerged_work(c, b);
        items := items || removed_branch_json(c, b);
    end loop;
    return to_json(items);
end $$;

-- It comes back for those who could use it, and a transaction as its agent's own branch. If its name has been
-- taken, it gets its id as a suffix. One that is already back is left as it is.
create function api_restore_branch(_secret bytea, _id integer, _reference text) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    b branch;
    title text;
    tries integer := 0;
begin
    select * into b from branch where workspace = c.workspace and id = _id;
    if b.kind = 'branch' and may_enter(c, b) and starts_with(b.name, left(split_part(_reference, '@', 1), 40)) then
        return branch_json(c, b);
    elsif (removal_time(b) is not null and may_restore(c, b) and has_overlay(b)
           and starts_with(branch_reference(b), left(split_part(_reference, '@', 1), 40))) is not true then
        return 'null';
    end if;
    perform require_unpaused(c);
    title := case b.kind when 'transaction' then 'txn-' || b.id else b.name end;
    while exists (select from branch where workspace = c.workspace and name = title and removed is null and kind <> 'proposals') loop
        tries := tries + 1;
        title := concat(left(split_part(branch_reference(b), '@', 1), 40), '-', b.id, '-' || nullif(tries, 1));
    end loop;
    update branch set removed = null, name = title, kind = 'branch',
                      guests = case kind when 'transaction' then '{}' else guests end
     where workspace = c.workspace and id = b.id returning * into b;
    perform recharge(c, agent, array(select inode from drafted where workspace = c.workspace and branch = b.id))
       from usage where workspace = c.workspace and agent = any(writers_of(c, b));
    -- The index has let its files go, and takes it up as a new branch.
    update search_index set last_branch = b.id - 1 where workspace = c.workspace and last_branch >= b.id;
    perform pg_notify(c.channel, 'leases'), audit(c, 'branch', 'restored ' || title);
    return branch_json(c, b);
end $$;

create function has_expired(c caller, b branch, _path bytea) returns boolean language plpgsql stable as $$
begin
    return coalesce(b.removed + retention_at(c, _path) < now(), false);
end $$;

-- The versions of main that removed branches need in order to be merged.
create function removed_branch_bases(c caller) returns setof version language plpgsql stable as $$
begin
    return query
        select v.* from branch b, drafted d, version_at(c, d.inode, d.base) v
         where b.workspace = c.workspace and b.removed is not null and d.workspace = c.workspace and d.branch = b.id
           and d.base is not null and not has_expired(c, b, latest_path(c, v.document));
end $$;

-- Empties each removed branch whose files have all expired. In the others, it forgets the files and rows that have.
create function expire_removed_branches(c caller) returns void language plpgsql as $$
declare
    b branch;
begin
    for b in select * from branch x
              where workspace = c.workspace and has_overlay(x)
                and removed + (select make_interval(secs => min(seconds)) from retention_rule where workspace = c.workspace) < now()
    loop
        if (select coalesce(bool_and(expired) filter (where not folder), bool_and(expired), true)
              from differences(c, b, null) x,
                   lateral (select has_expired(c, b, retention_path(c, x)) as expired, is_of_folder(c, x) as folder) one)
        then
            perform empty_branch(c, b);
        else
            update version v set forgotten = true
             where workspace = c.workspace and branch = b.id and is_file(mode) and size > 0 and not forgotten
               and has_expired(c, b, latest_path(c, document)) and not is_in_use(c, v);
            update outside_change set before = substring(before for 0), after = substring(after for 0)
             where workspace = c.workspace and branch = b.id and has_expired(c, b, path);
        end if;
    end loop;
end $$;
