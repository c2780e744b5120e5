-- Passages' vectors. pgvector may be missing, or in any schema, so all that names it is put together as it runs.

-- Null unless it has half-precision vectors and iterative scans.
create function pgvector_schema() returns text language sql stable
    return (select extnamespace::regnamespace::text from pg_extension
             where extname = 'vector' and extversion !~ '^0\.[0-7]\.' and has_schema_privilege(extnamespace, 'usage'));

-- Up to this many passages, a search reads them all. With four times as many, vectors get an HNSW index.
create function few_passages(x search_index) returns bigint language sql immutable
    return coalesce(((x).settings ->> 'few_passages')::bigint, 5000);

create function newest_vector_set(_workspace integer) returns vector_set language sql stable
    return (select s from vector_set s where workspace = _workspace order by id desc limit 1);

create function has_graph(s vector_set) returns boolean language sql stable
    return to_regclass(format('vectors_%s_graph', (s).id)) is not null;

create function needs_graph(x search_index, s vector_set) returns boolean language sql stable
    return (s).id is not null and (x).passages >= 4 * few_passages(x) and (s).dimensions <= 4000 and not has_graph(s);

-- With no model in its settings, a workspace has the client's default.
create function is_chosen(x search_index, s vector_set) returns boolean language sql immutable
    return (s).id is not null and coalesce((s).model = (x).settings -> 'model', true);

create function awaits_embedding(x search_index) returns boolean language plpgsql stable as $$
declare
    s vector_set := newest_vector_set(x.workspace);
begin
    return x.settings -> 'model' is distinct from 'null' and x.passages > 0 and pgvector_schema() is not null and (
        not is_chosen(x, s) or needs_graph(x, s)
        or exists (select from passage where workspace = x.workspace and id > s.embedded)
        or exists (select from vector_set where workspace = x.workspace and id < s.id));
end $$;

create function drop_vector_sets(_workspace integer, _kept integer[]) returns void language plpgsql as $$
declare
    dropped integer;
begin
    for dropped in delete from vector_set where workspace = _workspace and id <> all(coalesce(_kept, '{}')) returning id loop
        execute format('drop table vectors_%s', dropped);
    end loop;
end $$;

-- Vectors outlast their passages for a while, since a save often removes a file and makes it again.
create function sweep_vectors(c caller) returns void language plpgsql as $$
declare
    swept integer;
begin
    for swept in select id from vector_set where workspace = c.workspace loop
        execute format('delete from vectors_%s v where not exists (
                            select from passage where digest = v.digest and workspace + 0 = $1)', swept) using c.workspace;
    end loop;
end $$;

create function set_of_model(c caller, _model jsonb) returns vector_set language sql stable
    return (select s from vector_set s where workspace = (c).workspace and model - 'key' = _model - 'key');

-- The next passages that have no vector of that model: [the last one looked at, [[digest, heading, text]],
-- whether the model has stored nothing yet]. Null once there are none to look at.
create function api_embedding_due(_secret bytea, _model jsonb, _limit integer) returns json
language plpgsql stable as $$
declare
    c caller := require_owner(authenticate(_secret), 'change the search index');
    s vector_set := set_of_model(c, _model);
    p record;
    last bigint;
    digests uuid[] := '{}';
    items json[] := '{}';
begin
    for p in execute format(
        'select id, digest, heading, text, %s as is_embedded from passage p where workspace = $1 and id > $2 order by id limit 20000',
        case when s.id is null then 'false' else format('(select true from vectors_%s where digest = p.digest)', s.id) end)
        using c.workspace, coalesce(s.embedded, 0)
    loop
        last := p.id;
        continue when p.is_embedded or p.text = '' or p.digest = any(digests);
        digests := digests || p.digest;
        items := items || json_build_array(p.digest, p.heading, p.text);
        exit when cardinality(items) >= _limit;
    end loop;
    return case when last is not null then json_build_array(last, items, s.id is null) end;
end $$;

create function add_vector_set(c caller, _model jsonb, _dimensions integer) returns vector_set language plpgsql as $$
declare
    s vector_set;
    other text;
begin
    perform drop_vector_sets(c.workspace, array(select min(id) from vector_set where workspace = c.workspace having count(*) > 0));
    insert into vector_set (workspace, model, dimensions) values (c.workspace, _model, _dimensions) returning * into s;
    execute format('create table vectors_%s (digest uuid primary key, vector %s.halfvec(%s) not null)
                    with (toast_tuple_target = 8160)', s.id, pgvector_schema(), _dimensions);
    -- The database's default privileges may have given it to others.
    for other in select distinct case grantee when 0 then 'public' else grantee::regrole::text end
                   from pg_class, aclexplode(relacl) where oid = format('vectors_%s', s.id)::regclass and grantee <> relowner loop
        execute format('revoke all on vectors_%s from %s', s.id, other);
    end loop;
    return s;
end $$;

-- `_vectors` are [digest, vector as text]. A model that is no longer the chosen one stores nothing.
create function api_store_vectors(_secret bytea, _model jsonb, _dimensions integer, _vectors jsonb, _last bigint)
returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
    s vector_set := set_of_model(c, _model);
begin
    if x.settings -> 'model' <> _model then
        return;
    elsif s.id is null and _dimensions is null then
        -- Its vectors have been dropped meanwhile, and the worker starts again.
        return;
    elsif s.id is null then
        s := add_vector_set(c, _model, _dimensions);
        -- What was passed over had vectors in a set that has gone since.
        _last := 0;
    elsif s.dimensions <> _dimensions then
        perform fail('EINVAL', format('The model now gives vectors of %s numbers, and no longer of %s. Run mountctl '
                                      'index rebuild.', _dimensions, s.dimensions));
    end if;
    execute format('insert into vectors_%s select (v ->> 0)::uuid, (v ->> 1)::%s.halfvec from jsonb_array_elements($1) v
                     where (select true from passage where digest = (v ->> 0)::uuid and workspace + 0 = $2 limit 1)
                    on conflict do nothing', s.id, pgvector_schema()) using _vectors, c.workspace;
    update vector_set set embedded = greatest(embedded, _last) where workspace = c.workspace and id = s.id;
    update search_index set problem = null where workspace = c.workspace and problem is not null;
end $$;

-- Once a model has embedded everything: gives its vectors their graph if they need one, and drops other models'.
-- The graph is built in one process, since pgvector before 0.8.2 has a fault in parallel builds.
create function api_finish_vectors(_secret bytea, _model jsonb) returns void language plpgsql
set maintenance_work_mem = '1GB' set max_parallel_maintenance_workers = 0 as $$
declare
    c caller := require_owner(authenticate(_secret), 'change the search index');
    s vector_set := set_of_model(c, _model);
    x search_index := (select i from search_index i where workspace = c.workspace);
begin
    if needs_graph(x, s) then
        -- In a transaction of its own, which holds up no other change to the index.
        execute format('create index vectors_%s_graph on vectors_%1$s using hnsw (vector %s.halfvec_ip_ops)',
                       s.id, pgvector_schema());
    elsif is_chosen(locked_index(c), s) then
        perform drop_vector_sets(c.workspace, array[s.id]);
    end if;
end $$;

create function api_embedding_failed(_secret bytea, _model jsonb, _problem text) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    update search_index set problem = left(_problem, 4096)
     where workspace = c.workspace and coalesce(settings -> 'model' = _model, true);
end $$;
