-- The audit trail, and the reports from clients that fill it. A lease can only add to it, in its own name, and only
-- the owner reads it.

-- Each entry is [read or refused, seconds ago, tree, folder, name or path, document, detail]. What is read or
-- refused in a branch is also what its commit is held to.
create function api_report(_secret bytea, _batch bigint, _entries jsonb) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    tree caller;
    place record;
    folder bytea;
begin
    update lease set audited = _batch where workspace = c.workspace and id = c.lease and audited < _batch;
    if not found then
        return;
    end if;
    for place in select item ->> 2 as tree, (item ->> 3)::bigint as folder, array_agg(item order by number) as items
                   from jsonb_array_elements(_entries) with ordinality given (item, number)
                  group by 1, 2 order by min(number)
    loop
        tree := in_tree(c, place.tree);
        if tree.workspace is null then
            tree := c;
        end if;
        folder := case when place.folder is null then '' else folder_path(tree, place.folder, c.head) || '/'::bytea end;
        insert into audit (workspace, time, agent, lease, action, path, detail)
        select c.workspace, now() - make_interval(secs => least(greatest((item ->> 1)::float, 0), 3600)), c.agent, c.lease,
               case item ->> 0 when 'read' then 'read' else 'refused' end, folder || decode(item ->> 4, 'base64'),
               left(item ->> 6, 4096)
          from unnest(place.items) item where item ->> 0 not in ('base', 'source_base', 'source_version');
        perform keep_source_base(c, item) from unnest(place.items) item where item ->> 0 = 'source_base';
        perform keep_source_version(c, item) from unnest(place.items) item where item ->> 0 = 'source_version';
        if not tree.frozen or tree.branch <> 0 then
            perform keep_merge_base(tree, place.folder, item) from unnest(place.items) item
             where item ->> 0 = 'base' and not is_quiet(folder || decode(item ->> 4, 'base64'));
        end if;
        continue when not tree.frozen or tree.branch = 0;
        update branch set refusal = first.detail
          from (select left(item ->> 6, 4096) as detail from unnest(place.items) item where item ->> 0 = 'refused' limit 1) first
         where workspace = c.workspace and id = tree.branch and refusal is null;
        insert into branch_read select c.workspace, tree.branch, (item ->> 5)::bigint from unnest(place.items) item
         where item ->> 0 = 'read' and item ->> 5 is not null on conflict do nothing;
    end loop;
    perform commit_durably();
end $$;

-- Newest first, from before a [time, id]: [time, id, agent, run, action, path, detail]
create function api_audit(_secret bytea, _filter jsonb, _before jsonb, _limit integer) returns json
language plpgsql as $$
declare
    c caller := authenticate(_secret);
    s selection := selection_in(c, _filter);
begin
    perform require_owner(c, 'read the audit trail');
    return (select coalesce(json_agg(json_build_array(time, id, agent_name(c, agent), lease, action, b64(path), detail)), '[]')
              from (select * from audit
                     where workspace = c.workspace
                       and (time, id) < (coalesce((_before ->> 0)::timestamptz, 'infinity'), coalesce((_before ->> 1)::bigint, 0))
                       and time > coalesce((_filter ->> 'since')::timestamptz, '-infinity')
                       and (s.agents is null or agent = any(s.agents)) and (s.run is null or lease = s.run)
                       and (_filter -> 'actions' = '[]' or _filter -> 'actions' ? action)
                       and (_filter ->> 'path' = '' or is_within(path, bytes_of(_filter, 'path')))
                     order by time desc, id desc limit _limit) page);
end $$;

create function api_commit_time(_secret bytea, _commit bigint) returns json language plpgsql stable as $$
declare
    c caller := require_owner(authenticate(_secret), 'read the audit trail');
begin
    return to_json(coalesce((select time from commit where workspace = c.workspace and number = _commit),
                            (select created from workspace where id = c.workspace)));
end $$;
