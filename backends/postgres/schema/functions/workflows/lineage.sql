-- What a workflow's step has read, and who wrote that.

-- The root's empty path is left out.
create function ancestors_of(_path bytea) returns bytea[] language sql stable
    return array(select convert_to(array_to_string(parts[:n], '/'), 'LATIN1')
                   from string_to_array(convert_from(_path, 'LATIN1'), '/') parts, generate_series(2, cardinality(parts) - 1) n);

-- As `provenance` has them: whose work a change is, and from whom it is withheld. What a step wrote is the work of those
-- whose files it read, and a proposal that was approved is its approver's.
create function authors_of(ch change, k commit, out writers jsonb, out withheld jsonb) language plpgsql stable as $$
declare
    own_lease bigint := run_of(k);
begin
    select p.writers, p.withheld into writers, withheld from provenance p where workspace = k.workspace and lease = own_lease;
    if not found and not exists (select from lease where workspace = k.workspace and id = own_lease and step is not null) then
        select jsonb_object_agg(agent, shown(ch.path)) into writers
          from unnest(case when k.request is not null then array[coalesce(k.landed_by, k.agent)]
                           else coalesce(nullif(ch.writers, '{}'), array[k.agent]) end) agent;
    end if;
    writers := coalesce(writers, '{}');
    withheld := coalesce(withheld, '{}');
end $$;

-- The saves that led to a version, oldest first. One that `is_move` gave the file a name, and so chose all of its bytes.
create function saves_behind(c caller, v version)
returns table (number bigint, inode bigint, is_move boolean, writers jsonb, withheld jsonb) language sql stable as $$
    select (ch).commit, (ch).inode,
           (ch).kind in ('rename', 'create') and (version_born(c, (ch).inode, (ch).commit)).written < (k).save, a.*
      from (select ch, k, lead(k.save) over (order by ch.commit, ch.step, ch.part) as next_save
              from change ch, commit k
             where document = v.document and ch.workspace = c.workspace and ch.commit <= v.born and not aside
               and kind not in ('set', 'remove') and (k.workspace, k.number) = (c.workspace, ch.commit)
               and ch.branch in (0, (select branch from commit where workspace = c.workspace and number = v.born))) history,
           authors_of(ch, k) a
     where next_save is distinct from (k).save
     order by 1
$$;

-- The version that a step read as [inode, commit], unless it made that file itself. Its own edit of a file of main counts
-- as main's version.
create function version_read(c caller, _named jsonb) returns setof version language plpgsql stable as $$
declare
    v version := version_born(c, (_named ->> 0)::bigint, (_named ->> 1)::bigint);
begin
    if exists (select from branch where workspace = c.workspace and id = v.branch and kind = 'transaction' and lease = c.lease) then
        return query select x.* from drafted d, version_at(on_main(c), d.inode, d.base) x
                      where (d.workspace, d.branch, d.inode) = (c.workspace, v.branch, v.inode) and d.base is not null;
    elsif may_read_version(c, v) then
        return next v;
    end if;
end $$;

create function running_step(c caller) returns step language plpgsql stable as $$
declare
    s step := (select x from step x where id = c.for_step and lease = c.lease and state = 'running');
begin
    if s.id is null then
        perform fail('EACCES', 'That is for a running step of a workflow.');
    end if;
    return s;
end $$;

create function has_secrets(r run) returns boolean language sql immutable
    return (r).spec @? '$.steps[*].secrets[*]';

-- For the versions that have several saves, one of them by an agent from whom something may be hidden:
-- [inode, commit, each save as [commit, whether it is a move, its stat or null if that is out of sight]].
-- The client finds out by their bytes which of those saves have been overwritten.
create function api_saves_behind(_secret bytea, _versions jsonb, _most integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    r run := run_with(running_step(c));
    narrower text[] := array(select id::text from agent where workspace = c.workspace and removed is null
                                and (not unrestricted or has_secrets(r)) and not (as_agent(c, id)).is_owner);
begin
    return to_json(array(
        select json_build_array(v.inode, v.born, saves)
          from (select distinct on (inode, born) x.* from jsonb_array_elements(_versions) named, version_read(c, named) x
                 where narrower <> '{}' and is_file(x.mode)) v,
               lateral (select array_agg(row(b.*)) as own from saves_behind(c, row(v.*)::version) b
                        having count(*) between 2 and _most and bool_or(writers ?| narrower)) wanted,
               lateral (select json_agg(json_build_array(number, is_move, case when may_read_version(c, old) then stat_json(old) end)
                                        order by number) as saves
                          from saves_behind(c, row(v.*)::version) b, version_born(c, b.inode, b.number) old) listed));
end $$;

-- What is known of some reads: what they were, and as `provenance` has them, their writers and whom they are withheld from.
create type lineage as (inputs step_input[], writers jsonb, withheld jsonb);

create function joined(_parts lineage[]) returns lineage language sql immutable
    return row(array(select distinct i from unnest(_parts) p, unnest(p.inputs) i),
               coalesce((select jsonb_object_agg(key, value) from unnest(_parts) p, jsonb_each(p.writers)), '{}'),
               coalesce((select jsonb_object_agg(key, value) from unnest(_parts) p, jsonb_each(p.withheld)), '{}'))::lineage;

-- Of one version, without the saves in `_overwritten`. Who moved a folder above it counts as a writer too.
create function file_lineage(c caller, v version, _overwritten jsonb) returns lineage language plpgsql stable as $$
declare
    latest version := current_version(on_main(c), v.document);
    paths bytea[] := array_remove(array[
        case when v.branch = 0 and (latest.content, latest.written) is distinct from (v.content, v.written)
             then visible_path(on_main(c), v) end,
        case when latest.inode is not null then visible_path(on_main(c), latest) end,
        case when v.branch <> 0 then (select path from change where document = v.document and workspace = c.workspace
                                                                and commit <= v.born order by commit desc limit 1) end], null);
    own lineage := row(array(select row(case when is_folder(v.mode) then 'tree' else 'file' end, path, null)::step_input from unnest(paths) path)
                       || array(select row('branch', convert_to(v.branch::text, 'UTF8'), null)::step_input where v.branch <> 0));
begin
    with saves as (
        select writers, withheld from saves_behind(c, v) where not coalesce(_overwritten, '[]') @> to_jsonb(number)
        union all
        select a.* from unnest(ancestors_of(paths[1])) folder, change ch, commit k, authors_of(ch, k) a
         where substring(ch.path for 512) = substring(folder for 512) and ch.workspace = c.workspace and ch.path = folder
           and kind = 'rename' and ch.branch = 0 and ch.commit > v.written and (k.workspace, k.number) = (c.workspace, ch.commit))
    select (select jsonb_object_agg(key, shown(paths[1])) from saves, jsonb_each(writers)),
           (select jsonb_object_agg(key, format('%s was made by %s''s code from what is hidden from %2$s',
                                                shown(paths[1]), agent_name(c, key::integer)))
              from saves, jsonb_each(withheld) where not in_view(as_agent(c, key::integer), paths[1], false))
      into own.writers, own.withheld;
    return own;
end $$;

-- Of a file, of the files in a folder, or of rows or objects.
create function path_lineage(c caller, _path bytea) returns lineage language plpgsql stable as $$
declare
    s source := source_holding(c, _path);
    scope bytea := rows_scope(s, _path);
    v version := resolve(c, _path);
begin
    if is_source_folder(s) then
        return joined(row(array[row('rows', _path, null)::step_input], null, null)::lineage || array(
            select distinct row(null, a.writers, a.withheld)::lineage from change ch, commit k, authors_of(ch, k) a
             where document = -s.id and ch.workspace = c.workspace and ch.branch = 0
               and (is_within(ch.path, scope) or ch.path = scope || '.json') and (k.workspace, k.number) = (c.workspace, ch.commit)));
    elsif v.inode is null then
        return row(array[row('file', _path, null)::step_input], null, null)::lineage;
    end if;
    return joined(array(
        select file_lineage(c, x, null)
          from (select inode, born from files_under(c, _path, null) where is_folder(v.mode)
                union all
                select v.inode, v.born where not is_folder(v.mode)) f, version_read(c, jsonb_build_array(inode, born)) x));
end $$;

create function transaction_of(c caller) returns branch language sql stable
    return (select b from branch b where workspace = (c).workspace and lease = (c).lease and kind = 'transaction' and removed is null);

-- Of the files and folders to which a step has given another name, which discloses them with no read.
create function moved_lineage(c caller, b branch) returns lineage language plpgsql stable as $$
begin
    return joined(array(
        select part from drafted d, version_at(on_main(c), d.inode, d.base) old, newest_version(in_branch(c, b), d.inode) new,
               lateral (select file_lineage(c, old, null)
                        union all
                        select path_lineage(on_main(c), visible_path(on_main(c), old)) where is_folder(old.mode)) parts (part)
         where d.workspace = c.workspace and d.branch = b.id and d.base is not null and new.died is null and exists (
            select parent, name_in(path) from names_of(in_branch(c, b), new, c.head)
            except
            select parent, name_in(path) from names_of(on_main(c), old, d.base))));
end $$;

create function outputs_lineage(r run, _names jsonb, _even_empty boolean default false) returns lineage language sql stable
    return joined(array(select row(s.inputs, p.writers, p.withheld)::lineage
                          from step s left join provenance p on (p.workspace, p.lease) = (s.workspace, s.lease)
                         where s.workspace = (r).workspace and run = (r).id and _names ? name and (output <> '' or _even_empty)));
