-- Validating a commit against the rule files, once its ops have been applied.
--
-- Postgres works out which files need a check, under which constraints. The client reads them, and sends the commit
-- again with a result for each. A result's key names the constraints and the bytes, so it fits only while both stand.

-- A name that the commit has changed, in main or in the caller's proposals. `ch` is its last change, if it had one.
create type touched_name as (branch integer, parent bigint, name bytea, ch change);

-- `kind` is constraints, subject or fault.
create type finding as (kind text, item json);

-- The fields are those of `Fault` in backends/errors.py.
create function fault(_path bytea, _reason text, _line integer default null) returns finding language sql stable
    return row('fault', json_build_array(_reason, _line, null, b64(_path)))::finding;

create function touched_names(c caller) returns touched_name[] language plpgsql stable as $$
begin
    return array(
        select distinct on (ch.branch, spot.parent, name_in(spot.path))
               row(ch.branch, spot.parent, name_in(spot.path), ch)::touched_name
          from change ch, lateral (values (ch.parent, ch.path), (ch.old_parent, ch.old_path)) spot (parent, path)
         where ch.workspace = c.workspace and ch.commit = c.head and ch.document > 0 and ch.kind <> 'set'
           and spot.path is not null
         order by ch.branch, spot.parent, name_in(spot.path), ch.step desc, spot.path = ch.path desc);
end $$;

create function tree_of(c caller, t touched_name) returns caller language sql immutable
    return case (t).branch when 0 then on_main(c) else c end;

-- A file is made empty, and gets its bytes in a later commit.
create function is_placeholder(t touched_name, v version) returns boolean language sql immutable
    return (v).size = 0 and coalesce(((t).ch).kind, 'create') = 'create';

-- Tells apart the bytes that a file could have after the same ops.
create function bytes_key(c caller, v version, _ops jsonb) returns text language plpgsql stable as $$
declare
    number integer;
begin
    if v.written < c.head then
        return v.content || '.' || v.written;
    end if;
    select max(step / 2) into number from change
     where document = v.document and workspace = c.workspace and commit = c.head and inode = v.inode
       and _ops -> (step / 2) ? 'edit';
    return case when _ops -> number ? 'key' then 'function ' || (_ops -> number ->> 'key')
                when _ops -> number -> 'edit' ->> 'keep' = '0' then 'op ' || number
                else format('op %s on %s', number, (select written from version_at(c, v.inode, c.head - 1))) end;
end $$;

-- [key, path, role, digest, size, extents, the spans to look at or null for all, whether it is legacy text]. Of a file
-- that is too large for its role, the client needs only the size.
create function subject(c caller, _key text, _path bytea, _role text, _digest text, v version, _spans int8multirange)
returns finding language sql stable
    return row('subject', json_build_array(
        _key, b64(_path), _role, _digest, (v).size,
        case when _spans is null then extents_json(c, v, 0, case when _role = 'file' or (v).size <= 1 << 26 then (v).size else 0 end)
             else extents_json(c, v, greatest(lower(_spans) - 1024, 0), least(upper(_spans) + 1024, (v).size)) end,
        (select json_agg(array[lower(span), upper(span)]) from unnest(_spans) span), (v).legacy_text))::finding;

create function policies_over(c caller, _folder bytea) returns bigint[] language sql stable
    return array(select folder from rules_over(c, 'POLICY.md', reaches_over(_folder)) where spec ? 'forbid');

-- The files in moved folders that other policies or functions now cover. It also gives rule files their new paths.
create function follow_folder_moves(c caller) returns touched_name[] language plpgsql as $$
declare
    moved record;
    moves jsonb := '{}';
    f record;
    arrived touched_name[] := '{}';
    main caller := on_main(c);
    everything caller := main;
begin
    everything.rules := null;
    select jsonb_object_agg(inode, policies_over(c, folder_path(main, inode, c.head - 1))) into moves from change
     where workspace = c.workspace and commit = c.head and branch = 0 and is_folder and kind = 'rename';
    if exists (select from change ch, rule_file r
                where ch.workspace = c.workspace and ch.commit = c.head and ch.branch = 0 and ch.is_folder
                  and r.workspace = c.workspace and is_within(r.path, ch.old_path)) then
        update rule_file set (path, reach) = (select now, reach_of(name, now) from folder_path(main, folder, c.head) now)
         where workspace = c.workspace;
    end if;
    for moved in select path, folder_path(main, key::bigint, c.head - 1) as old_path, value @> to_jsonb(policies_over(c, path)) as is_covered
                   from jsonb_each(moves), folder_path(main, key::bigint, c.head) path
    loop
        continue when moved.is_covered and not exists (
            select from workflow, unnest(globs) g where workspace = c.workspace and is_function and reaches_into(g, moved.path));
        for f in select * from files_under(everything, moved.path, null) loop
            continue when moved.is_covered and coalesce(functions_over(everything, moved.old_path || substring(f.path from length(moved.path) + 1)), '[]')
                                               @> coalesce(functions_over(everything, f.path), '[]');
            if not in_view(c, f.path, false) or cardinality(arrived) >= 20000 then
                perform fail('EXDEV', format('%s: not moved: a policy or function holds there, and not all of its files can be checked at '
                                             'once. Use mv, which copies instead.', shown(moved.path)), moved.path);
            end if;
            arrived := array_append(arrived, row(0, (resolve(main, folder_of(f.path))).inode, name_in(f.path), null)::touched_name);
        end loop;
    end loop;
    return arrived;
end $$;

-- `changed` is set if it is a schema that now says something else, or has gone.
create function check_rule_file(c caller, t touched_name, _ops jsonb, _results jsonb, out needed finding, out changed boolean)
language plpgsql as $$
declare
    v version := child(c, t.parent, t.name);
    home bytea := folder_path(c, t.parent, c.head);
    path bytea := home || '/'::bytea || t.name;
    role text := case when t.name = 'BASE.yaml' then 'schema' when t.name = 'POLICY.md' then 'policy'
                      when path = '/ONTOLOGY.yaml' then 'ontology' when is_workflow_name(t.name) then 'workflow'
                      when is_function_name(t.name) then 'binding' end;
    key text;
    before jsonb;
    after jsonb;
begin
    if not is_file(v.mode) then
        needed := fault(path, 'it must be a plain file, so that what it says can be reviewed. Copy the text here.');
        return;
    elsif v.inode is not null and role is not null and not is_placeholder(t, v) then
        key := role || '::' || bytes_key(c, v, _ops);
        if not _results ? key then
            needed := subject(c, key, path, role, '', v, null);
            return;
        end if;
        after := _results -> key -> 'spec';
        needed := (select fault(path, f.fault, line) from workflow_faults(c, after) f where role = 'workflow' limit 1);
        if needed.kind is not null then
            return;
        end if;
    end if;
    select spec into before from rule_file where workspace = c.workspace and folder = t.parent and name = t.name;
    changed := role = 'schema' and before is distinct from after;
    if t.branch = 0 and role in ('workflow', 'binding') then
        perform keep_workflow(c, t.parent, t.name, after);
        after := null;
    end if;
    if t.branch = 0 and t.name <> 'ONTOLOGY.yaml' then
        delete from rule_file where workspace = c.workspace and folder = t.parent and name = t.name;
        insert into rule_file select c.workspace, t.parent, t.name, home, reach_of(t.name, home), after where v.inode is not null;
    end if;
end $$;

-- What the files of a folder are held to. The policy's path is left out if it is hidden.
create function constraints_in(c caller, _folder bytea, _schema jsonb) returns jsonb language plpgsql stable as $$
begin
    return nullif(jsonb_strip_nulls(jsonb_build_object(
        'base', case when _schema is not null then b64(_folder) end,
        'forbidden', (select jsonb_agg(jsonb_build_array(
                                 case when in_view(c, path || '/POLICY.md'::bytea, false) then b64(path || '/POLICY.md'::bytea) end,
                                 spec -> 'forbid') order by path)
                        from rules_over(c, 'POLICY.md', reaches_over(_folder)) where spec ? 'forbid')))
        || case when _schema is null then '{}' else jsonb_build_object('schema', _schema) end, '{}');
end $$;

-- Null for a file that its folder's constraints ask nothing of.
create function role_of(_name bytea, _constraints jsonb) returns text language sql stable
    return case when _constraints ? 'schema' and is_record_name(_name) then 'record'
                when _constraints ? 'forbidden' and _name <> 'POLICY.md' then 'file' end;

create function is_under_function(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return c.has_rule_files and has_functions(c)
       and exists (select from names_of(c, v, c.head) where functions_over(c, path) is not null);
end $$;

-- What `check_folder` would hold a file's next bytes to, so that a mount can refuse them at `write`: [role, digest,
-- constraints, path, the last bytes if `_appends`, a record's fields]. It is null for none, and under a function, which may
-- change the bytes.
create function write_constraints(c caller, v version, _appends boolean) returns json language plpgsql stable as $$
declare
    n record;
    schema jsonb;
    constraints jsonb;
    role text;
    first bigint := greatest(v.size - 1024, 0);
begin
    if c.frozen or not c.has_rule_files or v.died is not null or not is_file(v.mode) or is_under_function(c, v) then
        return null;
    end if;
    for n in select parent, path, name_in(path) as name from names_of(c, v, c.head) loop
        select spec into schema from rule_file
         where workspace = c.workspace and folder = n.parent and name = 'BASE.yaml'
           and (c.branch = 0 or (child(c, n.parent, 'BASE.yaml')).branch = 0);
        constraints := constraints_in(c, folder_of(n.path), schema);
        role := role_of(n.name, constraints);
        continue when role is null or not in_view(c, n.path, false);
        return json_build_array(role, md5(constraints::text), constraints, b64(n.path),
                                case when _appends and constraints ? 'forbidden' and not v.forgotten then (
            select b64(tail) from (
                select string_agg(substring(data from greatest(first - start, 0)::integer + 1), '' order by start) as tail
                  from extents_of(c, v, first, v.size)) joined
             where length(tail) = v.size - first) end,
            (select fields from record where workspace = c.workspace and folder = n.parent and name = n.name));
    end loop;
    return null;
end $$;

-- Which of a plain file's bytes are new to the policies over it: null for all, and empty for none. `alone` says that
-- they are the op's own, and start a line.
create function new_spans(c caller, t touched_name, v version, _folder bytea, _ops jsonb, out spans int8multirange, out alone boolean)
language plpgsql stable as $$
declare
    ch change := t.ch;
    edit jsonb := _ops -> (ch.step / 2) -> 'edit';
    shift bigint := case when (edit ->> 'append')::boolean then v.size - (edit ->> 'size')::bigint else 0 end;
begin
    if ch.kind is null or edit ->> 'keep' = '0' or ch.kind = 'create' or _ops -> (ch.step / 2) ? 'like' or exists (
        select from change where document = v.document and workspace = c.workspace and commit = c.head
                             and inode = v.inode and step <> ch.step
    ) then
        return;
    elsif ch.kind = 'rename' then
        spans := case when policies_over(c, folder_of(ch.old_path)) @> policies_over(c, _folder) then '{}'::int8multirange end;
        return;
    end if;
    select coalesce(range_agg(int8range(shift + (x ->> 0)::bigint, shift + (x ->> 0)::bigint + (x ->> 1)::bigint)), '{}')
      into spans from jsonb_array_elements(edit -> 'extents') x;
    alone := spans = int8multirange(int8range(lower(spans), v.size)) and (lower(spans) = 0 or exists (
        select from extents_of(c, v, lower(spans) - 1, lower(spans)) x where get_byte(x.data, (lower(spans) - 1 - x.start)::integer) = 10));
end $$;

-- Answers its faults, and with `_stores` indexes it. A proposal is held to main's keys. A relation that is not in
-- `_known` must lead to a record, and with null none need.
create function check_record(c caller, t touched_name, v version, _path bytea, _result jsonb, _known text[], _stores boolean)
returns setof finding language plpgsql as $$
declare
    item jsonb;
    own text;
    -- The same key, with each relation under every name that its record has had.
    spellings text[];
    relation jsonb;
    other bytea;
    slug text;
begin
    for item in select jsonb_array_elements(_result -> 'keys') loop
        own := item ->> 1;
        spellings := array[own];
        for relation in select jsonb_array_elements(item -> 2) loop
            slug := slug_of(convert_to(relation ->> 0, 'UTF8'));
            own := md5(own || slug);
            spellings := array(select md5(spelling || alias) from unnest(spellings) spelling,
                                      slug_aliases(c, slug, convert_to(relation ->> 1, 'UTF8')) alias limit 1000);
        end loop;
        select name into other from record_key k
         where workspace = c.workspace and folder = t.parent and key = any((spellings || own)::uuid[]) and name <> t.name
           and (t.branch = 0 or not in_overlay(c, (child(on_main(c), t.parent, name)).inode)) limit 1;
        if not found then
            insert into record_key select c.workspace, t.parent, own::uuid, t.name where _stores on conflict do nothing;
            continue;
        end if;
        other := folder_of(_path) || '/'::bytea || other;
        return next fault(_path, case when in_view(c, other, false)
            then format('%s has the same %s. Update that record instead.', shown(other), item ->> 0)
            else format('its %s cannot be used in this base. Ask the owner.', item ->> 0) end);
        return;
    end loop;
    for item in select link from jsonb_array_elements(_result -> 'links') link where link ->> 3 is not null and _known is not null loop
        slug := slug_of(convert_to(item ->> 0, 'UTF8'));
        other := convert_to(item ->> 3, 'UTF8');
        if slug <> all(_known) and not exists (
            select from named(c, slug) n where other in (folder_of(n.path), folder_of((n.ch).path))
        ) then
            return next fault(_path, format('%s: there is no record %s in %s. Name one that is there, or add it first.',
                                            item ->> 2, item -> 0, shown(other)), (item ->> 1)::integer);
        end if;
    end loop;
    if _stores then
        insert into record values (c.workspace, t.parent, t.name, v.inode, v.content, v.written, _result -> 'fields',
                                   _result -> 'links', slugs_in(_result -> 'links'));
    end if;
end $$;

-- Why a commit of a record with this result's keys and relations would be refused, or null. It is for a mount that
-- has seen only the front matter, under the constraints with this digest.
create function api_record_fault(_secret bytea, _inode bigint, _digest text, _result jsonb) returns json
language plpgsql as $$
declare
    c caller := authenticate(_secret);
    v version := visible_version(c, _inode, c.head);
    constraints json := write_constraints(c, v, false);
    n record;
begin
    if constraints is null or constraints ->> 0 <> 'record' or constraints ->> 1 <> _digest then
        return 'null';
    elsif c.branch <> 0 and not proposes_inode(c, v) then
        c := on_main(c);
    end if;
    perform require_writable(c, v, level_append());
    select parent, path, name_in(path) as name into n from names_of(c, v, c.head) where b64(path) = constraints ->> 3;
    return coalesce((
        select item from check_record(c, row(c.branch, n.parent, n.name, null)::touched_name, v, n.path, _result, coalesce(
            (select slugs from record where workspace = c.workspace and folder = n.parent and name = n.name), '{}'), false)
         limit 1), 'null');
end $$;

-- The touched files of one folder. With `_whole` its schema has changed, and every record is read again.
create function check_folder(c caller, _names touched_name[], _whole boolean, _ops jsonb, _notes jsonb)
returns setof finding language plpgsql as $$
declare
    t touched_name := _names[1];
    home bytea := folder_path(c, t.parent, c.head);
    results jsonb := coalesce(_notes -> 'results', '{}');
    schema jsonb := (select spec from rule_file where workspace = c.workspace and folder = t.parent and name = 'BASE.yaml');
    constraints jsonb;
    digest text;
    known text[];
    v version;
    path bytea;
    role text;
    part record;
    spans int8multirange;
    key text;
begin
    if t.branch <> 0 then
        -- Under a proposed schema, records are checked when that is saved, and when they are approved.
        v := child(c, t.parent, 'BASE.yaml');
        schema := case when _whole and v.size > 0 then results -> ('schema::' || bytes_key(c, v, _ops)) -> 'spec'
                       when v.branch = 0 then schema end;
    elsif _whole then
        delete from record where workspace = c.workspace and folder = t.parent;
        delete from record_key where workspace = c.workspace and folder = t.parent;
    end if;
    if _whole and schema is not null then
        _names := _names || array(select row(t.branch, t.parent, name, null)::touched_name from (
            select name from entries_in(c, t.parent) where is_record_name(name) except select name from unnest(_names)) others);
    elsif schema is not null then
        known := '{}';
        foreach t in array _names loop
            known := known || (select slugs from record where workspace = c.workspace and folder = t.parent and name = t.name);
            continue when t.branch <> 0;
            delete from record where workspace = c.workspace and folder = t.parent and name = t.name;
            delete from record_key where name = t.name and folder = t.parent and workspace + 0 = c.workspace;
        end loop;
    end if;
    constraints := constraints_in(c, home, schema);
    if constraints is null then
        return;
    end if;
    digest := md5(constraints::text);
    return next row('constraints', json_build_array(digest, constraints))::finding;
    foreach t in array _names loop
        role := role_of(t.name, constraints);
        continue when role is null;
        v := child(c, t.parent, t.name);
        path := home || '/'::bytea || t.name;
        continue when v.inode is null or role = 'file' and not has_bytes(v) or is_file(v.mode) and is_placeholder(t, v);
        if c.rules is not null and not in_view(c, path, is_folder(v.mode)) then
            continue when t.branch <> 0;
            perform fail('EACCES', format('%s/BASE.yaml: not changed: only someone who can see every record can check them '
                                          'against a new schema. Ask the owner.', shown(home)), home);
        elsif not is_file(v.mode) then
            return next fault(path, 'a record must be a plain file. Copy the text here, or use a name that does not end in .md.');
            continue;
        end if;
        spans := null;
        if role = 'file' then
            part := new_spans(c, t, v, home, _ops);
            spans := part.spans;
            continue when isempty(spans);
        end if;
        key := role || ':' || digest || ':';
        if spans is null then
            key := key || bytes_key(c, v, _ops);
        else
            key := key || case when part.alone then 'op ' else 'part ' end || (t.ch).step / 2;
        end if;
        if not results ? key then
            return next subject(c, key, path, role, digest, v, spans);
        elsif role = 'record' then
            return query select * from check_record(c, t, v, path, results -> key,
                                                    case when not _notes ? 'unfinished' then known end, t.branch = 0);
        end if;
    end loop;
end $$;

create function validate_commit(c caller, _ops jsonb, _notes jsonb) returns commit_check language plpgsql as $$
declare
    checked commit_check;
    names touched_name[] := touched_names(c);
    t touched_name;
    result record;
    findings finding[] := '{}';
    new_schemas bigint[] := '{}';
    has_moves boolean := false;
    touches_rule_files boolean := false;
begin
    if not (c.person or c.is_owner) then
        -- What is made or changed in one folder is mostly judged alike.
        perform require_authority(c, ch) from (
            select distinct on (branch, parent, old_parent, case when is_folder or is_rule_name(name_in(path))
                                                                   or is_rule_name(name_in(old_path)) then step end) ch
              from change ch where workspace = c.workspace and commit = c.head and document > 0) sample;
    end if;
    foreach t in array names loop
        has_moves := has_moves or (t.ch).is_folder and (t.ch).kind = 'rename';
        touches_rule_files := touches_rule_files or is_rule_name(t.name);
    end loop;
    if has_moves then
        names := array(select distinct on (branch, parent, name) row(branch, parent, name, ch)::touched_name
                         from unnest(follow_folder_moves(c) || names) order by branch, parent, name, (ch).step nulls first);
    end if;
    if touches_rule_files then
        for t in select * from unnest(names) where is_rule_name(name) and (ch).kind is not null loop
            result := check_rule_file(tree_of(c, t), t, _ops, coalesce(_notes -> 'results', '{}'));
            findings := findings || array(select result.needed where (result.needed).kind is not null);
            new_schemas := new_schemas || array(select t.parent where result.changed);
        end loop;
        update workspace set governed = exists (select from rule_file where workspace = c.workspace and not is_workflow_name(name))
         where id = c.workspace;
    end if;
    if cardinality(findings) = 0 and has_functions(c) then
        result := pass_functions(c, names, coalesce(_notes -> 'results', '{}'), _ops);
        findings := result.findings;
        if result.ops <> _ops then
            _ops := result.ops;
            names := array(select distinct on (branch, parent, name) row(branch, parent, name, ch)::touched_name
                             from unnest(touched_names(c) || names) order by branch, parent, name, (ch).step desc nulls last);
        end if;
    end if;
    if cardinality(findings) = 0 then
        findings := array(
            select f from (select array_agg(one) as own, branch, parent from unnest(names) one group by branch, parent) folder,
                   check_folder(tree_of(c, own[1]), own, parent = any(new_schemas), _ops, _notes) f);
    end if;
    select case when bool_or(kind <> 'constraints') then json_build_object(
               'constraints', coalesce(json_agg(item) filter (where kind = 'constraints'), '[]'),
               'subjects', coalesce(json_agg(item) filter (where kind = 'subject'), '[]'),
               'faults', coalesce(json_agg(item) filter (where kind = 'fault'), '[]'),
               'new_schema', new_schemas <> '{}') end,
           max(item ->> 0) filter (where kind = 'constraints')
      into checked from unnest(findings);
    return checked;
end $$;
