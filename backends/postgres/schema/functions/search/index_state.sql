-- How search is set up, and how far the index has come.

-- The sources in the caller's view that the index could not read whole.
create function unread_sources(c caller) returns setof source language sql stable as $$
    select * from source where workspace = c.workspace and removed is null and settings ? 'indexed'
                           and index_problem is not null and in_view(c, path, true)
$$;

-- [settings, the ignore list, the seed of words' hashes, whether there is pgvector, the vectors in use as
-- [id, model, dimensions], whether any passage awaits a model, why that has failed, whether
-- over 20 commits a second are coming, the paths of sources that it could not read whole]
create function api_search_setup(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select json_build_array(
                       settings, case when c.is_owner then ignored else '{}' end, c.workspace, pgvector_schema() is not null,
                       (select json_build_array(id, model, dimensions) from vector_set where workspace = c.workspace order by id limit 1),
                       awaits_embedding(x), case when awaits_embedding(x) then problem end,
                       exists (select from commit where workspace = c.workspace and number = c.head - 10
                                                    and time > now() - interval '500 ms'),
                       array(select b64(path) from unread_sources(c)))
              from search_index x where workspace = c.workspace);
end $$;

-- Merges `_settings` into the present ones. With `_ignored`, a list of compiled globs, that list is replaced.
create function api_set_search(_secret bytea, _settings jsonb, _ignored jsonb) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index;
begin
    perform require_current_key(value ->> 'key') from jsonb_each(_settings);
    x := locked_index(c);
    update search_index set settings = settings || _settings, problem = case when not _settings ? 'model' then problem end
     where workspace = c.workspace returning * into x;
    -- A new key is for the vectors that the model has already made, too.
    update vector_set set model = x.settings -> 'model'
     where workspace = c.workspace and model - 'key' = nullif(x.settings -> 'model', 'null') - 'key';
    if x.settings -> 'model' = 'null' then
        perform drop_vector_sets(c.workspace, null);
    end if;
    if _ignored is not null then
        update search_index set (ignored, ignored_pattern) = (
            select coalesce(array_agg(shown(bytes_of(glob, 'source')) order by n), '{}'),
                   coalesce(string_agg(glob ->> 'pattern', '|'), '^$.')
              from jsonb_array_elements(_ignored) with ordinality given (glob, n))
         where workspace = c.workspace;
        perform enqueue_all(c);
    end if;
    perform commit_durably(), audit(c, 'setting', 'search ' || concat_ws(', ', (
        select string_agg(key || ' ' || coalesce(value ->> 'name', value::text), ', ') from jsonb_each(_settings)),
        case when _ignored is not null then 'ignore list' end));
end $$;

create function api_rebuild_index(_secret bytea) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    perform enqueue_all(c), drop_vector_sets(c.workspace, null), audit(c, 'setting', 'search rebuild');
    delete from passage where workspace = c.workspace;
    delete from indexed where workspace = c.workspace;
    delete from term where workspace = c.workspace;
    update search_index set passages = 0, words = 0, problem = null, asked = clock_timestamp(), last_branch = 0
     where workspace = c.workspace;
end $$;

-- Has every indexed source read again, and a failed model tried again. Answers the head.
create function api_ask_index(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    update search_index set asked = clock_timestamp(), problem = null
     where workspace = c.workspace and (problem is not null or exists (
        select from source where workspace = c.workspace and removed is null and settings ? 'indexed'));
    if c.is_owner then
        update unindexed set retry = null where workspace = c.workspace and retry is not null;
    end if;
    return to_json(c.head);
end $$;

-- Why files or sources that the caller can see are not indexed, as [path, reason, whether it is tried again].
create function index_problems(c caller) returns json language sql stable
    return (select coalesce(json_agg(json_build_array(b64(path), problem, is_retried) order by path), '[]') from (
        select path, case when (c).is_owner then index_problem else 'The owner''s mountctl index says why.' end as problem,
               true as is_retried from unread_sources(c)
        union all
        select f.path, u.problem, true from unindexed u, file_of(c, u.inode, '', null) f
         where u.workspace = (c).workspace and u.retry is not null
        union all
        select path, problem, false from indexed
         where workspace = (c).workspace and problem is not null and source is not null and (c).is_owner
        union all
        select f.path, i.problem, false from indexed i, file_of(c, i.inode, '', null) f
         where i.workspace = (c).workspace and i.problem is not null and (f.content, f.written) = (i.content, i.written)
        limit 100) problems);

-- Of the work that commits up to `_until` have made: [whether a worker indexes, commits to follow, files to read,
-- sources to read, the last passage, passages to embed, whether vectors are unfinished, for how many seconds it is
-- behind, all passages, problems]. Only the owner gets true counts; others get 1 for any.
create function api_index_state(_secret bytea, _until bigint, _last_passage bigint) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    x search_index := (select i from search_index i where workspace = c.workspace);
    s vector_set := newest_vector_set(c.workspace);
    until bigint := coalesce(_until, c.head);
    most bigint := case when c.is_owner then the_present() else 1 end;
    last bigint := coalesce(_last_passage, (select max(id) from passage where workspace = c.workspace), 0);
    queue record;
begin
    select count(*) as files, min(nullif(commit, 0)) as oldest into queue from unindexed
     where workspace = c.workspace and commit <= until and retry is null;
    return json_build_array(
        exists (select from lease where workspace = c.workspace and id = x.lease and ended is null and expires > clock_timestamp()),
        greatest(until - x.followed, 0), least(queue.files, most),
        (select least(count(*), most) from source o where workspace = c.workspace and removed is null and settings ? 'indexed'
            and (indexed is null or indexed < x.asked or indexed_until < until and source_changed_since(c, o))),
        case when c.is_owner then last end,
        (select least(count(*), most) from passage
          where workspace = c.workspace and awaits_embedding(x) and id <= last
            and id > case when is_chosen(x, s) then s.embedded else 0 end),
        awaits_embedding(x) and (needs_graph(x, s) or exists (select from vector_set where workspace = c.workspace and id <> s.id)),
        coalesce((select extract(epoch from clock_timestamp() - time) from commit
                   where workspace = c.workspace and number = least(queue.oldest, x.followed + 1)), 0),
        case when c.is_owner then x.passages end, index_problems(c));
end $$;
