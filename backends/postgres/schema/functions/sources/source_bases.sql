-- What a save of a source's row or object is checked against: what its agent last read or wrote there.

-- `_item` is a report whose path, source, fingerprints and [order, 0, attention] are at 4 to 7. The fingerprints are
-- added to those that are kept, and none at all mean that the row or object is gone.
create function keep_source_base(c caller, _item jsonb) returns void language plpgsql as $$
declare
    new source_base := row(c.workspace, c.agent, (_item ->> 5)::integer, decode(_item ->> 4, 'base64'),
                           (_item -> 7 ->> 2)::integer < 3, (_item ->> 6)::jsonb);
begin
    if new.fingerprints is null then
        delete from source_base
         where (sha256(path), workspace, agent, source) = (sha256(new.path), c.workspace, c.agent, new.source);
    elsif jsonb_typeof(new.fingerprints) = 'object' then
        insert into source_base as old values (new.*) on conflict (sha256(path), workspace, agent, source, is_walk)
        do update set fingerprints = old.fingerprints || new.fingerprints where not old.fingerprints @> new.fingerprints;
    end if;
end $$;

-- `_item` is a report whose path, source and version are at 4 to 6. The last eight are kept, and as many that are
-- only a part. A repeat of the last one adds to it, and none at all means that the row or object is gone.
create function keep_source_version(c caller, _item jsonb) returns void language plpgsql as $$
declare
    place bytea := decode(_item ->> 4, 'base64');
    number integer := (_item ->> 5)::integer;
    new jsonb := (_item ->> 6)::jsonb;
    earlier jsonb;
    alike bigint[] := array(
        select id from source_version
         where (sha256(path), workspace, agent, source) = (sha256(place), c.workspace, c.agent, number)
           and version ? 'is_partial' = new ? 'is_partial' order by id desc);
begin
    if new is null then
        delete from source_version
         where (sha256(path), workspace, agent, source) = (sha256(place), c.workspace, c.agent, number);
        return;
    end if;
    delete from source_version where id = alike[1] and version -> 'tag' = new -> 'tag' returning version into earlier;
    if not found and cardinality(alike) >= 8 then
        -- The oldest goes, but for the last four that were copied to a file and that nothing has settled since.
        delete from source_version where id = (
            select min(one) from unnest(alike) one where one not in (
                select id from source_version
                 where id = any (alike) and version ? 'is_copied'
                   and id >= all (select id from source_version where id = any (alike) and version ? 'settles')
                 order by id desc limit 4));
    end if;
    insert into source_version (workspace, agent, source, path, version)
    values (c.workspace, c.agent, number, place, coalesce(earlier || new, new));
end $$;

-- Oldest first.
create function source_versions_json(c caller, _source integer, _path bytea) returns json language sql stable
    return (select coalesce(json_agg(version order by id), '[]') from source_version
             where (sha256(path), workspace, agent, source) = (sha256(_path), (c).workspace, (c).agent, _source));

-- Whether the caller could have had another agent's version of a table or a base.
create function may_compare_with(c caller, v source_version) returns boolean language plpgsql stable as $$
begin
    return not v.version ? 'is_staged' and sees_all_in(c, v.path, v.source <> 0)
       and (v.source = 0 or may_see_rows_of(c, v.source, v.agent));
end $$;

-- [id, version] for a table or a base, oldest first, with no version for the ids in `_had`. With `_of_others`, they
-- are other agents' whole versions: the last eight that differ, and the last eight that were copied to a file.
create function api_source_versions(_secret bytea, _source integer, _path bytea, _had jsonb, _of_others boolean)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    ids bigint[] := array(
        select id from source_version
         where (sha256(path), workspace, source) = (sha256(_path), c.workspace, _source) and (agent <> c.agent) = _of_others);
begin
    if _of_others then
        with whole as (
            select max(id) as id, bool_or(version ? 'is_copied') as is_copied from source_version v
             where id = any (ids) and not version ? 'is_partial' and may_compare_with(c, v) group by version -> 'tag')
        select array((select id from whole order by id desc limit 8)
                     union (select id from whole where is_copied order by id desc limit 8)) into ids;
    end if;
    return (select coalesce(json_agg(json_build_array(id, case when not _had @> to_jsonb(id) then version end) order by id), '[]')
              from source_version where id = any (ids));
end $$;

-- Whether an export with this header had a row of NULLs, which in CSV looks like a spreadsheet's empty row.
create function api_has_exported_nulls(_secret bytea, _header text) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return to_json(exists (
        select from source_version v
         where workspace = c.workspace and version ? 'null_row' and version ->> 'null_row' = _header
           and (agent = c.agent or may_compare_with(c, v))));
end $$;

-- An export of the table or base above the path keeps its tag, so that a save of an older copy is still refused.
create function purge_source_bases(c caller, _path bytea) returns void language plpgsql as $$
begin
    delete from source_base where workspace = c.workspace and is_within(path, _path);
    delete from source_version where workspace = c.workspace and is_within(path, _path);
    update source_version set version = version - 'hashes' - 'changes' where workspace = c.workspace and is_within(_path, path);
end $$;

create function drop_useless_source_bases(c caller) returns void language plpgsql as $$
declare
    agents integer[] := array(select id from agent where workspace = c.workspace and removed is not null);
    sources integer[] := array(select id from source where workspace = c.workspace and removed is not null);
begin
    delete from source_base where ctid in (
        select ctid from source_base where workspace = c.workspace and (agent = any (agents) or source = any (sources))
           for update skip locked);
    delete from source_version where id in (
        select id from source_version where workspace = c.workspace and (agent = any (agents) or source = any (sources))
           for update skip locked);
end $$;

-- [what the agent read or wrote, what it passed in a walk, whether it holds another agent's work, the log's text for
-- it if all of it is this agent's, its last versions]. The third and fourth need `_with_writers`.
-- They go back to its last whole write.
create function source_base_json(c caller, _source integer, _path bytea, _with_writers boolean) returns json
language plpgsql stable as $$
declare
    r record;
    is_foreign boolean := false;
    own_commit bigint;
    known jsonb;
    walked jsonb;
begin
    if _path is null or not in_view(c, _path, false) then
        return 'null';
    end if;
    select (array_agg(fingerprints) filter (where not is_walk))[1], (array_agg(fingerprints) filter (where is_walk))[1]
      into known, walked from source_base
     where (sha256(path), workspace, agent, source) = (sha256(_path), c.workspace, c.agent, _source);
    for r in
        select ch.commit, ch.kind, (select agent from commit where workspace = c.workspace and number = ch.commit) as agent
          from change ch
         where _with_writers and substring(ch.path for 512) = substring(_path for 512) and ch.workspace = c.workspace
           and ch.path = _path and ch.document + 0 = -_source and ch.branch = 0
         order by ch.commit desc
    loop
        exit when r.kind = 'remove';
        -- Agent 0 stands for the changes that a survey found, which were not made through cairnfs.
        continue when r.agent = 0;
        is_foreign := r.agent <> c.agent;
        own_commit := coalesce(own_commit, r.commit);
        exit when is_foreign or r.kind <> 'append';
    end loop;
    return json_build_array(coalesce(known, '{}'), coalesce(walked, '{}'), is_foreign, (
        select b64(after) from outside_change
         where commit = own_commit and workspace = c.workspace and branch = 0 and path = _path and not is_foreign limit 1),
        source_versions_json(c, _source, _path));
end $$;
