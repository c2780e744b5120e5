-- A base's records, as the caller's tree has them and its view shows them.

-- The names in a folder at which the caller's tree may not have what main has now.
create function names_unlike_main(c caller, _folder bigint) returns setof bytea language plpgsql stable as $$
begin
    if c.branch <> 0 then
        return query
        select name from entry where parent = _folder and workspace = c.workspace and branch = c.branch and died is null
        union all
        select name from entry where parent = _folder and workspace = c.workspace and branch = c.branch and died is not null
        union all
        select r.name from drafted d, lateral (select * from record where inode = d.inode offset 0) r
         where d.workspace = c.workspace and d.branch = c.branch and r.workspace = c.workspace and r.folder = _folder;
    end if;
    if c.frozen then
        return query
        select name_in(spot.path)
          from change ch, lateral (values (ch.parent, ch.path), (ch.old_parent, ch.old_path)) spot (parent, path)
         where ch.workspace = c.workspace and ch.commit > c.fork_point and ch.branch = 0 and spot.parent = _folder;
    end if;
end $$;

-- Main's records, with any of the names or with null all.
create function records_named(c caller, _folder bigint, _names bytea[])
returns table (name bytea, inode bigint, fields jsonb, written bigint) language sql stable as $$
    select name, inode, fields, written from record where workspace = c.workspace and folder = _folder and _names is null
    union all
    select r.* from unnest(_names) given,
           lateral (select name, inode, fields, written from record
                     where workspace = c.workspace and folder = _folder and name = given offset 0) r
$$;

-- [names, the fields of each, files, the commit that wrote each], for main's records that pass the sieve, by name. The files
-- are those that the client must read for itself, since they or their schema are not main's; they may be empty.
create function api_records(_secret bytea, _path bytea, _schema jsonb, _sieve jsonb) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    base version := resolve(c, _path);
    prefix bytea := _path || '/'::bytea;
    names bytea[] := case when _sieve ? 'names' then paths_in(_sieve -> 'names') end;
    needle bytea := bytes_of(_sieve, 'needle');
    test jsonpath := _sieve ->> 'test';
    unused text[] := array(select jsonb_array_elements_text(_sieve -> 'unused'));
    is_whole boolean := is_seen_whole(c, _path);
    unlike bytea[];
    kept_names json := '[]';
    kept_fields json := '[]';
    commits json := '[]';
begin
    if base.inode is null or not can_see_at(c, base, _path) then
        perform missing();
    end if;
    if exists (select from rule_file where workspace = c.workspace and folder = base.inode and name = 'BASE.yaml'
                                       and spec = _schema) then
        unlike := array(select distinct names_unlike_main(c, base.inode));
        select coalesce(json_agg(b64(name)), '[]'), coalesce(json_agg(fields - unused), '[]'), coalesce(json_agg(written), '[]')
          into kept_names, kept_fields, commits
          from (select r.name, r.fields, r.written from records_named(c, base.inode, names) r
                 where (test is null or r.fields @@ test) and (needle is null or position(needle in r.name) > 0)
                   and r.name not in (select unnest(unlike))
                   and case when is_whole then true
                            when c.frozen then (select can_see_at(c, v, prefix || r.name) from newest_version(c, r.inode) v)
                            else in_view(c, prefix || r.name, false) end
                 order by r.name limit (_sieve ->> 'limit')::bigint) kept;
        unlike := case when names is null then unlike else array(select unnest(unlike) intersect select unnest(names)) end;
    else
        unlike := coalesce(names, array(select name from entries_in(c, base.inode)));
    end if;
    return json_build_array(kept_names, kept_fields, (
        select coalesce(json_agg(json_build_array(b64(prefix || name), v.inode, v.born, v.size)), '[]')
          from unnest(unlike) name, child(c, base.inode, name) v
         where is_record_name(name) and is_file(v.mode) and not v.forgotten
           and (is_whole or can_see_at(c, v, prefix || name))), commits);
end $$;
