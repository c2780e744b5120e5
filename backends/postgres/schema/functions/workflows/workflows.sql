-- Workflows' files, who may put one into effect, and the owner's hosts and secrets.

-- Called for each change to such a file on main. `_spec` is null if it has gone.
create function keep_workflow(c caller, _folder bigint, _name bytea, _spec jsonb) returns void language plpgsql as $$
declare
    is_timed boolean := _spec @? '$.triggers[*] ? (@.kind == "every" || @.kind == "cron")';
begin
    -- With nothing to match them with, no worker has been following the commits.
    update automation set followed = c.head
     where workspace = c.workspace and not exists (
        select from workflow where workspace = c.workspace and not is_function and (spec is not null or save = c.save));
    insert into workflow as w (workspace, folder, name, is_function, spec, globs, granted_by, since, save, scheduled, due)
    values (c.workspace, _folder, _name, is_function_name(_name), _spec,
            array(select glob_in(g) from jsonb_path_query(_spec, '$.triggers[*].glob') g),
            c.agent, c.head, c.save, case when is_timed then now() end, case when is_timed then now() end)
    on conflict (workspace, folder, name) do update
        set (spec, globs, granted_by, save, due) = (excluded.spec, excluded.globs, excluded.granted_by, excluded.save, excluded.due),
            since = case when w.spec is null and w.save <> c.save then c.head else w.since end,
            scheduled = case when w.due <= now() then w.scheduled else excluded.scheduled end;
end $$;

create function path_of(c caller, w workflow) returns bytea language sql stable
    return (select path || '/'::bytea || name from rule_file where (workspace, folder, name) = ((c).workspace, (w).folder, (w).name));

create function agent_of(c caller, _spec jsonb) returns integer language sql stable
    return (select id from agent where workspace = (c).workspace and name = _spec ->> 'agent' and removed is null);

-- The owner may grant any view. Another person may grant one that its rules alone show to be within the person's own;
-- but not where row security makes agents differ in ways that rules do not show, nor one with a `git` rule.
create function may_grant(c caller, _person integer, _agent integer) returns boolean language plpgsql stable as $$
declare
    p caller := as_agent(c, _person);
    a agent;
begin
    select * into a from agent where workspace = c.workspace and id = _agent and removed is null;
    if not found or not exists (select from agent where workspace = c.workspace and id = _person and removed is null) then
        return false;
    elsif p.is_owner or not p.person or _person = _agent then
        return p.is_owner or p.person;
    end if;
    return not (as_agent(c, _agent)).is_owner
       and not exists (select from source where workspace = c.workspace and removed is null and settings ? 'role')
       and (p.rules is null or not exists (select from expanded_rules(a) where access = level_git()) and not exists (
            select from unnest(a.rules) r, unnest(access_signature(p, top_of(r.glob))) possible, level_of(possible) level
             where r.access > level_hide()
               and not (level in (level_write(), r.access) or r.access = level_read() and level > level_hide())));
end $$;

-- Why a workflow is not in effect, or null. Views change, so this is asked before each run and each step.
create function disabled_reason(c caller, _spec jsonb, _granted_by integer) returns text language plpgsql stable as $$
declare
    person text := agent_name(c, _granted_by);
begin
    if agent_of(c, _spec) is null then
        return format('there is no agent named %s. Add it, or change `as`.', _spec ->> 'agent');
    elsif not may_grant(c, _granted_by, agent_of(c, _spec)) then
        return format('%s wrote or approved it, and may not grant the view of %s. Have the owner save it again.',
                      person, _spec ->> 'agent');
    elsif _spec @? '$.steps[*] ? (@.kind == "refresh" || exists(@.secrets[*]))' and not (as_agent(c, _granted_by)).is_owner then
        return format('it uses a secret or refreshes a source, which %s may not grant. Have the owner save it again.', person);
    end if;
    return null;
end $$;

-- What a spec names that the workspace lacks, as [line, what to do].
create function workflow_faults(c caller, _spec jsonb) returns table (line integer, fault text) language sql stable as $$
    select (_spec ->> 'agent_line')::integer,
           format('there is no agent named %s. Name one that is, or have the owner add it first.', _spec ->> 'agent')
     where _spec ? 'agent' and agent_of(c, _spec) is null
    union all
    select (s ->> 'line')::integer, format('%s is no person of this workspace. Name one that mountctl agent list shows as such.', s ->> 'subject')
      from jsonb_array_elements(_spec -> 'steps') s
     where s ->> 'kind' = 'approve' and not exists (
        select from agent where workspace = c.workspace and name = s ->> 'subject' and person and removed is null)
$$;

create function may_run(c caller, _agent integer) returns boolean language sql stable
    return (c).is_owner or (c).person and may_grant(c, (c).agent, _agent);

-- `on: manual` opens a workflow to all who see it. With no `on`, its own agent may start what reaches no further than its view.
create function may_start(c caller, _spec jsonb) returns boolean language sql stable
    return coalesce(may_run(c, agent_of(c, _spec)) or _spec @? '$.triggers[*] ? (@.kind == "manual")'
        or (c).agent = agent_of(c, _spec) and _spec -> 'triggers' = '[]'
           and not _spec @? '$.steps[*] ? (@.kind == "refresh" || @.kind == "webhook" || exists(@.secrets[*]))', false);

-- Those that the caller can see: [path, spec, who granted it, why it is not in effect, next due, its last run's id and state,
-- whether the caller may start it].
create function api_workflows(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(
                b64(path), spec, agent_name(c, granted_by), case when not is_function then disabled_reason(c, spec, granted_by) end, due,
                (select json_build_array(id, state) from (select * from run where workflow = w.id order by id desc limit 1) r
                  where run_visibility(c, r) > 0), not is_function and may_start(c, spec)) order by path), '[]')
              from workflow w, path_of(c, w) path
             where workspace = c.workspace and spec is not null and in_view(c, path, false));
end $$;

-- [what `workflow_faults` gives, the listed hosts, the secrets' names, its agent's rules, `narrower_writers`]. Only people
-- learn the hosts and secrets, and only the agent and those who may grant its view the rules.
create function api_workflow_needs(_secret bytea, _spec jsonb) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return json_build_array(
        array(select json_build_array(line, fault) from workflow_faults(c, _spec)),
        (select hosts from automation where workspace = c.workspace and (c.person or c.is_owner)),
        case when c.person or c.is_owner then array(select name from secret where workspace = c.workspace order by name) end,
        (select rules_json(rules) from agent
          where workspace = c.workspace and id = agent_of(c, _spec) and not unrestricted and (id = c.agent or may_run(c, id))),
        narrower_writers(c, _spec));
end $$;

create function api_set_host(_secret bytea, _host text, _listed boolean) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'choose where webhooks may go');
begin
    update automation set hosts = array_remove(hosts, _host) || array(select _host where _listed) where workspace = c.workspace;
    perform audit(c, 'view', format('webhook host %s: %s', case when _listed then 'added' else 'removed' end, _host));
end $$;

-- A null value removes it.
create function api_set_secret(_secret bytea, _name text, _value text) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'keep secrets');
begin
    perform require_current_key(_value);
    delete from secret where workspace = c.workspace and name = _name;
    insert into secret select c.workspace, _name, _value where _value is not null;
    perform audit(c, 'token', format('secret %s: %s', case when _value is null then 'removed' else 'set' end, _name));
end $$;

-- Answers the key that is then stored. Without `_replace`, `_new` is taken only if there is none.
create function api_signing_key(_secret bytea, _new text, _replace boolean) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'see the key that signs webhooks');
begin
    perform require_current_key(_new);
    update automation set signing_key = _new where workspace = c.workspace and (_replace or signing_key is null);
    return (select coalesce(to_json(signing_key), 'null') from automation where workspace = c.workspace);
end $$;
