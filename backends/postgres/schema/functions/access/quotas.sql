-- Quotas. An agent is charged for the files that it made, and for its own bytes in any file as that is now,
-- branches included. Only the commits of an agent that has a quota do any counting.

-- An inode's version in main, if it is alive there, and in each branch that has it.
create function living_versions(c caller, _inode bigint) returns setof version language sql stable as $$
    select * from (select * from version where workspace = c.workspace and branch = 0 and inode = _inode
                    order by born desc limit 1) newest where died is null
    union all
    select * from version d
     where inode = _inode and workspace = c.workspace and branch <> 0 and branch > 0 and died is null
       and (select removed is null from branch where workspace = c.workspace and id = d.branch)
$$;

create function author_of(c caller, _commit bigint) returns integer language sql stable
    return (select agent from commit where workspace = (c).workspace and number = _commit);

create function charges_for(c caller, _agent integer, _inodes bigint[]) returns setof charge language sql stable as $$
    select c.workspace, _agent, v.inode,
           max((select coalesce(sum(x.length), 0) from extents_of(c, v, 0, v.size) x where author_of(c, x.born) = _agent)),
           max((author_of(c, least(v.born, (select min(born) from version
                                             where workspace = c.workspace and branch = 0 and inode = v.inode))) = _agent)::integer),
           bool_or(v.branch <> 0)
      from unnest(_inodes) wanted, living_versions(c, wanted) v
     group by v.inode
$$;

-- Returns by how much the agent's usage has grown.
create function recharge(c caller, _agent integer, _inodes bigint[], out more_bytes bigint, out more_files bigint)
language plpgsql as $$
begin
    with old as (delete from charge where workspace = c.workspace and agent = _agent and inode = any(_inodes) returning *)
    select -coalesce(sum(bytes), 0), -coalesce(sum(files), 0) into more_bytes, more_files from old;
    with new as (insert into charge select * from charges_for(c, _agent, _inodes) where bytes + files > 0 returning *)
    select more_bytes + coalesce(sum(bytes), 0), more_files + coalesce(sum(files), 0) into more_bytes, more_files from new;
    update usage set bytes = bytes + more_bytes, files = files + more_files, counted = greatest(counted, c.head)
     where workspace = c.workspace and agent = _agent;
end $$;

-- Those that the agent changed in some commits, or that anyone did and it is charged for.
create function inodes_to_recharge(c caller, _agent integer, _after bigint, _until bigint) returns bigint[]
language sql stable return array(
    select distinct touched from change ch, unnest(array[ch.inode, ch.replaced]) touched
     where ch.workspace = (c).workspace and ch.commit > _after and ch.commit <= _until and touched > 1
       and (author_of(c, ch.commit) = _agent
            or exists (select from charge where workspace = (c).workspace and agent = _agent and inode = touched)));

create function usage_now(c caller, _agent integer) returns usage language plpgsql as $$
declare
    u usage;
begin
    select * into u from usage where workspace = c.workspace and agent = _agent for update;
    if found then
        perform recharge(c, _agent, inodes_to_recharge(c, _agent, u.counted, c.head)
            || array(select inode from charge where workspace = c.workspace and agent = _agent and is_draft));
        select * into u from usage where workspace = c.workspace and agent = _agent;
    end if;
    return u;
end $$;

create function fail_over_quota(c caller, _wanted bigint, _most bigint, _unit text) returns void language plpgsql as $$
begin
    perform fail('EDQUOT', format('%s would have %s %s, over its quota of %s. Remove some of its files, or ask the owner for more.',
                                  c.name, _wanted, _unit, _most));
end $$;

-- A commit that adds nothing always passes, so an agent that is over its quota can clear up.
create function require_within_quota(c caller) returns void language plpgsql as $$
declare
    a agent;
    u usage;
    own bigint[] := inodes_to_recharge(c, c.agent, c.head - 1, c.head);
    grown record;
begin
    select * into a from agent where workspace = c.workspace and id = c.agent;
    select * into u from usage where workspace = c.workspace and agent = c.agent for update;
    if u.counted < c.head - 1 then
        perform recharge(c, c.agent, array(select unnest(inodes_to_recharge(c, c.agent, u.counted, c.head - 1))
                                           except select unnest(own)));
    end if;
    grown := recharge(c, c.agent, own);
    select * into u from usage where workspace = c.workspace and agent = c.agent;
    if u.bytes > a.most_bytes and grown.more_bytes > 0 or u.files > a.most_files and grown.more_files > 0 then
        u := usage_now(c, c.agent);
    end if;
    if u.bytes > a.most_bytes and grown.more_bytes > 0 then
        perform fail_over_quota(c, u.bytes, a.most_bytes, 'bytes');
    elsif u.files > a.most_files and grown.more_files > 0 then
        perform fail_over_quota(c, u.files, a.most_files, 'files and folders');
    end if;
end $$;

-- So that a mount can refuse at `write`: [the bytes that were left at the last count, what the file is charged at].
-- It is null with no limit on bytes, and under a function, which may change them.
create function quota_room(c caller, v version) returns json language plpgsql stable as $$
begin
    if not c.has_quota or v.died is not null or not is_file(v.mode) or is_under_function(c, v) then
        return null;
    end if;
    return (select json_build_array(greatest(a.most_bytes - u.bytes, 0), coalesce(
                       (select bytes from charge where workspace = c.workspace and agent = c.agent and inode = v.inode), 0))
              from agent a, usage u
             where a.workspace = c.workspace and a.id = c.agent and u.workspace = c.workspace and u.agent = c.agent
               and a.most_bytes is not null);
end $$;

-- Fails if a commit of an open file's writes is sure to pass the quota. They hold `_held` bytes. Unless they cut the
-- file, `_added` of those lie past its end. Answers as `quota_room` would after that commit.
create function api_require_quota_room(_secret bytea, _inode bigint, _held bigint, _added bigint) returns json
language plpgsql as $$
declare
    c caller := authenticate(_secret);
    v version := visible_version(c, _inode, c.head);
    u usage := usage_now(c, c.agent);
    most bigint := (select most_bytes from agent where workspace = c.workspace and id = c.agent);
    charged bigint := quota_room(c, v) ->> 1;
    wanted bigint := _held;
begin
    if charged is null then
        return 'null';
    elsif _added is not null then
        select greatest(_held, coalesce(sum(x.length), 0) + _added) into wanted
          from extents_of(c, v, 0, v.size) x where author_of(c, x.born) = c.agent;
    end if;
    if wanted > charged and u.bytes - charged + wanted > most then
        perform fail_over_quota(c, u.bytes - charged + wanted, most, 'bytes');
    end if;
    return json_build_array(greatest(most - (u.bytes - charged + wanted), charged - wanted, 0), wanted);
end $$;

-- Null is no limit.
create function api_set_quota(_secret bytea, _name text, _bytes bigint, _files bigint) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'set quotas');
    a agent := agent_named(c.workspace, _name);
begin
    if a.id = c.agent then
        perform fail('EINVAL', format('%s owns the workspace, and can have no quota.', _name));
    elsif coalesce(_bytes, _files) is null then
        delete from usage where workspace = c.workspace and agent = a.id;
    else
        insert into usage (workspace, agent) values (c.workspace, a.id) on conflict do nothing;
        perform usage_now(c, a.id);
    end if;
    update agent set most_bytes = _bytes, most_files = _files where workspace = c.workspace and id = a.id;
    perform pg_notify(c.channel, 'leases'), audit(c, 'view', format(
        '%s: quota of %s bytes and %s files', _name, coalesce(_bytes::text, 'any'), coalesce(_files::text, 'any')));
end $$;

-- [bytes, files], which are null for an agent with no quota. Only the owner may ask about another.
create function api_usage(_secret bytea, _name text) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    u usage;
begin
    if _name is distinct from c.name then
        perform require_owner(c, 'see what another agent uses');
    end if;
    u := usage_now(c, (agent_named(c.workspace, _name)).id);
    return json_build_array(u.bytes, u.files);
end $$;
