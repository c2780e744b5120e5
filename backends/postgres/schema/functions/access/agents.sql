-- Agents, their views and their tokens.

create function rules_in(_rules jsonb) returns rule[] language sql stable
    return array(select row((r ->> 'access')::smallint, glob_in(r -> 'glob'))::rule
                   from jsonb_array_elements(_rules) with ordinality item (r, n) order by n);

create function owners_rules() returns rule[] language sql immutable
    return array[row(level_write(), row('/', '', '^', '{}')::glob)::rule];

-- The rules that an agent's own and its groups' come to, in order.
create function expanded_rules(a agent) returns table (access smallint, glob glob, origin text) language sql stable as $$
    select coalesce(r.access, own.access), coalesce(r.glob, own.glob), g.name
      from unnest(a.given) with ordinality own (access, glob, n)
      left join rule_group g on own.access = level_group() and g.workspace = a.workspace
                            and g.name = encode((own.glob).source, 'escape')
      left join unnest(g.rules) with ordinality r (access, glob, n) on true
     where coalesce(r.access, own.access) <> level_group()
     order by own.n, r.n
$$;

create function view_of(a agent) returns rule[] language sql stable
    return array(select row(greatest(access, level_hide()), glob)::rule from expanded_rules(a) where access <> level_git());

create function rules_json(_rules rule[]) returns json language sql stable
    return (select coalesce(json_agg(json_build_array(access, b64((glob).source))), '[]') from unnest(_rules));

-- The owner's rules start with one that is never given.
create function agent_json(c caller, a agent, _for_sources boolean default false) returns json language plpgsql stable as $$
declare
    is_owner boolean := (select owner = a.id from workspace where id = a.workspace);
    rules rule[];
    origins text[];
begin
    select array_agg(row(access, glob)::rule order by n), array_agg(origin order by n) into rules, origins
      from expanded_rules(a) with ordinality r (access, glob, origin, n)
     where c.is_owner or access <> level_hide() or is_told_rule(a, glob, origin) or _for_sources and reaches_source(c, glob);
    return json_build_array(
        a.name, a.person, is_owner, rules_json(case when is_owner then owners_rules() end || rules),
        (select coalesce(json_agg(json_build_array(id, created, nullif(expires, 'infinity')) order by created), '[]')
           from token where workspace = a.workspace and agent = a.id and revoked is null and expires > now()),
        a.paused, a.claims,
        rules_json(array(select r from unnest(a.given) r
                         where c.is_owner or r.access <> level_hide() or is_told_rule(a, r.glob, null))),
        case when is_owner then array[null::text] end || coalesce(origins, '{}'),
        json_build_array(a.most_bytes, a.most_files));
end $$;

create function view_text(_rules rule[]) returns text language sql stable
    return coalesce((select string_agg(('{git,group,local,hide,read,append,propose,write}'::text[])[access - level_git() + 1]
                                       || ':' || shown((glob).source), ' ')
                       from unnest(_rules)), 'no rules');

-- Stores an agent whose given rules, or whose groups, have changed.
create function put_view(c caller, a agent) returns agent language plpgsql as $$
declare
    unknown text := (select shown((glob).source) from unnest(a.given) where access = level_group() and not exists (
                        select from rule_group where workspace = c.workspace and name = shown((glob).source)) limit 1);
begin
    a.rules := view_of(a);
    if unknown is not null then
        perform fail('ENOENT', format('There is no group %s. Make it with mountctl group set.', unknown));
    elsif cardinality(a.rules) > 200 then
        perform fail('E2BIG', format('A view has at most 200 rules, and %s would have more. Cover more paths with each glob.', a.name));
    elsif a.id = c.agent then
        if exists (select from expanded_rules(a) where access <> level_local()) then
            perform fail('EINVAL', format('%s may do everything, and takes only local: rules. Add another agent.', a.name));
        end if;
        a.rules := owners_rules();
    end if;
    if a.proposals = 0 and exists (select from unnest(a.rules) where access = level_propose()) then
        a.proposals := start_proposing(c, a);
    end if;
    update agent set given = a.given, rules = a.rules, person = a.person, proposals = a.proposals,
                     moved_hides = a.moved_hides, view_number = view_number + 1, view_since = c.head
     where workspace = c.workspace and id = a.id returning * into a;
    perform pg_notify(c.channel, 'leases'), note_anchored_hides(c);
    return a;
end $$;

-- With null rules, removes it. `_keep_moved` keeps the hide rules that moves have added.
create function api_put_group(_secret bytea, _name text, _rules jsonb, _keep_moved boolean default false) returns void
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'change groups');
    members agent[] := array(select a from agent a where workspace = c.workspace and removed is null and exists (
                           select from unnest(given) where access = level_group() and shown((glob).source) = _name) order by id);
    member agent;
    old rule_group;
    kept rule[];
begin
    delete from rule_group where workspace = c.workspace and name = _name returning * into old;
    if _rules is not null then
        kept := case when _keep_moved then unmentioned_hides(old.rules, old.moved_hides, rules_in(_rules)) end;
        insert into rule_group values (c.workspace, _name, rules_in(_rules) || kept, moved_hides_of(kept, old.moved_hides));
    elsif not found then
        perform fail('ENOENT', format('There is no group %s. See mountctl group list.', _name));
    elsif cardinality(members) > 0 then
        perform fail('EBUSY', format('%s still has the group %s. Change its view first.', members[1].name, _name));
    end if;
    foreach member in array members loop
        perform put_view(c, member);
    end loop;
    perform note_anchored_hides(c), audit(c, 'view', format(
        'group %s: %s', _name, case when _rules is null then 'removed' else view_text(rules_in(_rules) || kept) end));
end $$;

create function api_groups(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := require_owner(authenticate(_secret), 'list groups');
begin
    return (select coalesce(json_object_agg(name, rules_json(rules) order by name), '{}') from rule_group where workspace = c.workspace);
end $$;

-- The owner sees every agent, and any other agent itself. The client applies a view to sources, and with `_for_sources`
-- gets all the rules that it needs for that.
create function api_agents(_secret bytea, _for_sources boolean default false) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select json_agg(agent_json(c, a, _for_sources) order by a.id) from agent a
             where workspace = c.workspace and removed is null and (c.is_owner or id = c.agent));
end $$;

-- `_how` is add (a new agent), set (replace its rules), apply (the same, but keep what moves added) or grant (add to them).
create function api_put_agent(_secret bytea, _how text, _name text, _person boolean, _rules jsonb) returns json
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'change agents');
    a agent;
    added rule[] := rules_in(_rules);
begin
    if _how = 'add' then
        insert into agent (workspace, id, name, person, rules, view_since)
        select c.workspace, max(id) + 1, _name, false, '{}', c.head from agent where workspace = c.workspace
        on conflict do nothing;
        if not found then
            perform fail('EEXIST', format('There is already an agent named %s. Change its view with '
                                          'mountctl agent set.', _name));
        end if;
    end if;
    a := agent_named(c.workspace, _name);
    if a.id = c.agent and not _person then
        perform fail('EINVAL', format('%s owns the workspace, and so is a person.', _name));
    elsif _how = 'apply' then
        a := with_moved_hides(a, added);
        added := a.given;
    elsif _how = 'set' then
        a.moved_hides := '{}';
    elsif _how = 'grant' then
        a.moved_hides := a.moved_hides - array(select b64((glob).source) from unnest(added) where access > level_group());
        -- An earlier rule with the same glob could never decide again.
        added := array(select r from unnest(a.given) r where (least(r.access, level_local()), (r.glob).source) not in (
                           select least(n.access, level_local()), (n.glob).source from unnest(added) n)) || added;
    end if;
    a.given := added;
    a.person := coalesce(_person, a.person);
    a := put_view(c, a);
    perform audit(c, 'view', format('%s%s%s: %s', case _how when 'add' then 'added ' end, _name,
                                    case when a.person then ' (a person)' end, view_text(added)));
    return agent_json(c, a);
end $$;

-- Revokes one token, or with a null id every token and lease of the agent.
create function revoke(c caller, a agent, _token text) returns void language plpgsql as $$
begin
    update token set revoked = coalesce(revoked, now())
     where workspace = c.workspace and agent = a.id and id = coalesce(_token, id);
    if _token is not null and not found then
        perform fail('ENOENT', format('%s has no token with that id. See mountctl agent show %1$s.', a.name));
    end if;
    update lease l set ended = now()
     where workspace = c.workspace and ended is null and id <> c.lease
       and (_token is null and agent = a.id or token in (
            select id from token where workspace = c.workspace and revoked is not null));
    perform reap_locks(c.workspace), pg_notify(c.channel, 'leases');
end $$;

create function api_revoke(_secret bytea, _name text, _token text) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'revoke tokens');
begin
    perform revoke(c, agent_named(c.workspace, _name), _token),
            audit(c, 'token', format('revoked %s of %s', coalesce(_token, 'all'), _name));
end $$;

create function api_remove_agent(_secret bytea, _name text) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'remove agents');
    a agent := agent_named(c.workspace, _name);
begin
    if a.id = c.agent then
        perform fail('EINVAL', format('%s owns the workspace and cannot be removed.', _name));
    end if;
    perform revoke(c, a, null), audit(c, 'view', 'removed ' || _name);
    delete from hold where workspace = c.workspace and agent = a.id;
    delete from usage where workspace = c.workspace and agent = a.id;
    update agent set removed = now() where workspace = c.workspace and id = a.id;
    perform note_anchored_hides(c);
end $$;

create function api_add_token(_secret bytea, _name text, _id text, _hash bytea, _seconds double precision)
returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'make tokens');
begin
    insert into token (workspace, id, agent, hash, made_by, expires)
    values (c.workspace, _id, (agent_named(c.workspace, _name)).id, _hash,
            (select agent from lease where workspace = c.workspace and id = c.lease and token is not null),
            coalesce(now() + make_interval(secs => _seconds), 'infinity'))
    on conflict do nothing;
    if found then
        perform audit(c, 'token', format('made %s for %s', _id, _name));
    end if;
end $$;

-- A null value removes a claim.
create function api_set_claims(_secret bytea, _name text, _claims jsonb) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'change agents');
    a agent := agent_named(c.workspace, _name);
begin
    update agent set claims = jsonb_strip_nulls(claims || _claims), view_number = view_number + 1, view_since = c.head
     where workspace = c.workspace and id = a.id returning * into a;
    perform pg_notify(c.channel, 'leases'), audit(c, 'view', format('%s: claims %s', _name, a.claims));
    return agent_json(c, a);
end $$;

-- A paused agent's holds end, since they would keep others from putting its work right.
create function api_pause(_secret bytea, _name text, _paused boolean) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'pause and resume agents');
    a agent := agent_named(c.workspace, _name);
begin
    if a.id = c.agent then
        perform fail('EINVAL', format('%s owns the workspace and cannot be paused.', _name));
    end if;
    update agent set paused = _paused where workspace = c.workspace and id = a.id;
    delete from hold where workspace = c.workspace and agent = a.id and _paused;
    perform audit(c, 'view', case when _paused then 'paused ' else 'resumed ' end || _name);
end $$;

-- The old owner keeps no rule, and no token that would let it act as anyone else. Answers the agents whose
-- tokens were revoked for that.
create function api_transfer(_secret bytea, _name text) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'hand the workspace over');
    heir agent := agent_named(c.workspace, _name);
    affected text[];
begin
    if heir.id = c.agent then
        perform fail('EINVAL', format('%s owns the workspace already. Name another person.', _name));
    elsif not heir.person then
        perform fail('EINVAL', format('A workspace goes to a person, and %s is not one. Run mountctl agent set %1$s '
                                      '--person first.', _name));
    end if;
    update workspace set owner = heir.id where id = c.workspace;
    update agent set rules = case id when heir.id then owners_rules() else '{}' end, given = '{}', paused = false,
                     most_bytes = null, most_files = null,
                     view_number = view_number + 1, view_since = c.head
     where workspace = c.workspace and id in (heir.id, c.agent);
    delete from usage where workspace = c.workspace and agent in (heir.id, c.agent);
    with known as (
        update token set revoked = now()
         where workspace = c.workspace and made_by = c.agent and agent <> c.agent and revoked is null
        returning agent)
    select array(select distinct agent_name(c, agent) from known) into affected;
    update lease l set ended = now() from token t
     where l.workspace = c.workspace and l.ended is null and t.workspace = l.workspace and t.id = l.token
       and (t.revoked is not null or t.agent <> l.agent);
    delete from hold where workspace = c.workspace and agent = c.agent;
    perform reap_locks(c.workspace), pg_notify(c.channel, 'leases'),
            audit(c, 'transfer', format('from %s to %s', c.name, _name));
    return to_json(affected);
end $$;
