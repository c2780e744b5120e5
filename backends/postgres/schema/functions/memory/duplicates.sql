-- Whole files' vectors, for comparing one with another or with a query.

-- For each [inode, commit]: the mean of its first `_passages` vectors as pgvector sends it, or null if it has none or
-- the caller cannot read it.
create function api_file_vectors(_secret bytea, _set integer, _versions jsonb, _passages integer) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    item jsonb;
    v version;
    files bigint[] := '{}';
    vectors json;
begin
    if not exists (select from vector_set where workspace = c.workspace and id = _set) then
        return (select coalesce(json_agg(null::text), '[]') from jsonb_array_elements(_versions));
    end if;
    for item in select jsonb_array_elements(_versions) loop
        begin
            v := readable_version(c, (item ->> 0)::bigint, (item ->> 1)::bigint);
        exception when sqlstate 'CF002' then
            v := null;
        end;
        files := array_append(files, (select id from indexed where inode = v.inode and content = v.content
                                         and written = v.written and workspace + 0 = c.workspace and not v.forgotten));
    end loop;
    execute format(
        'select coalesce(json_agg((
                    select b64(%1$s.halfvec_send(%1$s.avg((select vector from vectors_%2$s where digest = p.digest))))
                      from (select digest from passage where file = given.file order by place limit $2) p) order by n), ''[]'')
           from unnest($1) with ordinality given (file, n)', pgvector_schema(), _set)
       into vectors using files, _passages;
    return vectors;
exception when undefined_table then
    perform fail('changed', 'The model changed meanwhile. Try again.');
end $$;
