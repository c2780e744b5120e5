-- Choosing the passages that a search should rank, by words and by meaning.

create function uses_sql(_word integer) returns text language sql immutable
    return format('(width_bucket(%s, words) - width_bucket(%s, words))', _word, _word - 1);

-- BM25, as an expression over a passage. It must agree with vfs/search/ranking.py.
create function bm25_sql(_words integer[], _weights float8[], _counts bigint[], _passages bigint, _total bigint)
returns text language sql immutable
    return (select string_agg(format('%s::float8 / (1 + (0.3::float8 + %s::float8 * cardinality(words)) / (%s + 1e-9::float8))',
                                     weight * ln(1 + (greatest(_passages - count, 0) + 0.5) / (count + 0.5)),
                                     0.9::float8 * greatest(_passages, 1) / greatest(_total, 1), uses_sql(word)), ' + ')
              from unnest(_words, _weights, _counts) term (word, weight, count) where count > 0);

-- Which passages are worth scoring: those with one of the rarest words, up to about `_budget` of them, and those
-- with several of the next rarest. Null if that would leave out none that have a word.
create function promising_sql(_words integer[], _weights float8[], _counts bigint[], _passages bigint, _budget bigint)
returns text language sql immutable as $$
    with term as (
        select word, weight, count, sum(count) over (order by count, word) <= _budget as is_rare
          from unnest(_words, _weights, _counts) term (word, weight, count) where count > 0
    ), common as (
        select word, count::float8 / _passages as share, (row_number() over (order by count, word))::integer - 1 as bit
          from term where not is_rare and weight >= 0.5 order by count, word limit 4
    ), combination as (
        select array_agg(word) as words, count(*) as size, _passages * exp(sum(ln(share))) as expected
          from generate_series(1, (1 << (select count(*) from common)::integer) - 1) mask
          join common on mask >> bit & 1 = 1 group by mask
    ), chosen as (
        select coalesce(min(size) filter (where expected <= _budget), max(size)) as size
          from (select size, sum(expected) as expected from combination group by size) sizes
    ), condition as (
        select format('words && %L::integer[]', array_agg(word)) as text from term where is_rare having count(*) > 0
        union all
        select format('words @> %L::integer[]', words) from combination
         where size = (select size from chosen) and (size > 1 or expected <= _budget))
    select string_agg(text, ' or ') from condition where exists (select from term where not is_rare)
$$;

-- The first passages of a query's that the caller finds, as an object from id to path. The query gives a
-- passage's id and its file. Null if so many are out of sight that reading all that is in sight is the better way.
create function first_found(c caller, sc scope, _query text, _vector text, _files bigint[], _limit integer)
returns jsonb language plpgsql stable as $$
declare
    p record;
    path bytea;
    missed integer := 0;
    ids text[] := '{}';
    paths text[] := '{}';
begin
    for p in execute _query using c.workspace, _vector, _files loop
        path := found_at(c, sc, p.file);
        if path is null then
            missed := missed + 1;
            continue when missed < 5000;
            return null;
        end if;
        ids := ids || p.id::text;
        paths := paths || b64(path);
        exit when cardinality(ids) >= _limit;
    end loop;
    return jsonb_object(ids, paths);
end $$;

create function size_of(_object jsonb) returns bigint language sql immutable
    return (select count(*) from jsonb_object_keys(_object));

create function distance_sql(_parameter text) returns text language sql stable
    return format('(vector operator(%s.<#>) (select %s::%1$s.halfvec))', pgvector_schema(), _parameter);

-- Both ways to search give the passages to rank, how many passages and words there are, and how many passages
-- have each of the query's words. This one reads all that the caller finds, and counts nothing else.
create function search_all(c caller, sc scope, _words integer[], _weights float8[], _set integer, _vector text,
                           _limit integer, out chosen jsonb, out passages bigint, out total bigint, out counts bigint[])
language plpgsql stable as $$
declare
    files bigint[] := array(select all_found(c, sc));
    score text;
begin
    execute format('select count(*), coalesce(sum(cardinality(words) - width_bucket(-1, words)), 0), array[%s]::bigint[]
                      from passage where file = any($1)',
                   (select string_agg(format('count(*) filter (where %s > 0)', uses_sql(word)), ', ') from unnest(_words) word))
       into passages, total, counts using case when sc.veiled = '{}' then files
                                             else array(select file from unnest(files) file where is_counted(c, sc, file)) end;
    score := bm25_sql(_words, _weights, counts_to_choose_by(sc, counts), passages, total);
    chosen := '{}';
    if score is not null then
        chosen := first_found(c, sc, format(
            'select id, file from (select id, file, %s as score from passage where file = any($3) offset 0) p
              where score > 1e-6 order by score desc, id', score), null, files, _limit);
    end if;
    if _set is not null then
        chosen := chosen || first_found(c, sc, format(
            'select id, file from passage p, lateral (select %s as distance from vectors_%s where digest = p.digest offset 0) v
              where file = any($3) order by distance, id', distance_sql('$2'), _set), _vector, files, _limit);
    end if;
end $$;

-- How many passages that the caller finds have each word, by the smallest sample in which it finds 8. What it
-- cannot find makes no difference to that, so no score tells of a hidden file's words. Null if the samples are
-- mostly out of sight.
create function estimated_counts(c caller, sc scope, _words integer[], _passages bigint) returns bigint[]
language plpgsql stable as $$
declare
    given integer;
    own bigint;
    seen bigint;
    counts bigint[] := '{}';
    is_found jsonb := '{}';
    checked integer := 0;
    everywhere integer;
    sample integer;
begin
    foreach given in array _words loop
        everywhere := coalesce((select passages from term where workspace = c.workspace and word = given), 0);
        seen := 0;
        -- A smaller sample than this is next to sure to have under 8, whoever looks.
        for level in reverse least(floor(log(4, everywhere + 1))::integer, 10) .. 0 loop
            sample := level;
            seen := 0;
            for own in select file from passage
                        where words @> case level when 0 then array[given] else array[given, -level] end
                          and workspace + 0 = c.workspace loop
                if not is_found ? own::text then
                    checked := checked + 1;
                    is_found := is_found || jsonb_build_object(own, found_at(c, sc, own) is not null and is_counted(c, sc, own));
                end if;
                if checked > 3000 then
                    return null;
                end if;
                seen := seen + (is_found -> own::text)::boolean::integer;
            end loop;
            exit when seen >= 8;
        end loop;
        counts := counts || least(seen << 2 * sample, _passages);
    end loop;
    return counts;
end $$;

-- This one goes through the indexes, best first, until it has enough that the caller finds. `chosen` is null if
-- it gave up before that. Handing each cached page to an I/O worker would cost more than reading it.
create function search_indexes(c caller, sc scope, x search_index, _words integer[], _weights float8[], _set integer,
                               _vector text, _limit integer,
                               out chosen jsonb, out passages bigint, out total bigint, out counts bigint[])
language plpgsql stable set enable_bitmapscan = on set effective_io_concurrency = 0 as $$
declare
    score text;
    condition text;
    nearest jsonb;
begin
    if c.rules is null and not exists (select from source where workspace = c.workspace and removed is null
                                                            and settings ?& '{indexed,role}') then
        passages := x.passages;
        total := x.words;
        counts := array(select coalesce((select term.passages from term where workspace = c.workspace and word = given.word), 0)
                          from unnest(_words) with ordinality given (word, n) order by n);
    else
        -- Only the rough size of the workspace shows.
        passages := 2 ^ round(log(2, x.passages + 1));
        total := passages * greatest(round(x.words / (x.passages + 1.0), -1), 10);
        counts := estimated_counts(c, sc, _words, passages);
    end if;
    if counts is null then
        return;
    end if;
    score := bm25_sql(_words, _weights, counts_to_choose_by(sc, counts), passages, total);
    chosen := '{}';
    foreach condition in array array[promising_sql(_words, _weights, counts_to_choose_by(sc, counts), passages, few_passages(x) / 2),
                                     format('words && %L::integer[]', _words)] loop
        continue when score is null or condition is null or chosen is null or size_of(chosen) >= _limit;
        chosen := first_found(c, sc, format('select id, file from passage where (%s) and workspace + 0 = $1 order by %s desc, id',
                                            condition, score), null, null, _limit);
    end loop;
    if _set is not null then
        perform set_config('hnsw.iterative_scan', 'relaxed_order', true), set_config('hnsw.ef_search', '200', true);
        nearest := first_found(c, sc, format(
            'select p.id, p.file from (select digest from vectors_%s order by %s offset 0) v,
                    lateral (select id, file from passage where digest = v.digest and workspace + 0 = $1 offset 0) p',
            _set, distance_sql('$2')), _vector, null, _limit);
        chosen := case when size_of(nearest) >= _limit or to_regclass(format('vectors_%s_graph', _set)) is null
                       then chosen || nearest end;
    end if;
end $$;

-- [path, line, last line, lines, digest, heading, text, similarity, writer, [its length, its uses of each word]].
-- The view may hide columns of a row, so a source's text is left for the client to read. The counts are left out
-- where they are of another name than the one that the caller finds.
create function passages_json(c caller, _chosen jsonb, _words integer[], _set integer, _vector text) returns json
language plpgsql stable as $$
declare
    ids bigint[] := array(select jsonb_object_keys(_chosen)::bigint);
    near jsonb;
begin
    if _set is not null then
        execute format('select jsonb_object_agg(digest, -%s) from vectors_%s where digest = any($2)', distance_sql('$1'), _set)
           into near using _vector, array(select digest from passage where workspace = c.workspace and id = any(ids));
    end if;
    return (select coalesce(json_agg(json_build_array(
                       _chosen -> p.id::text, p.line, p.last_line, p.lines, p.digest,
                       case when i.source is null then p.heading end, case when i.source is null then p.text end,
                       near -> p.digest::text, writer_json(c, i.written),
                       case when i.label = name_in(bytes_of(_chosen, p.id::text)) then json_build_array(
                           cardinality(words) - width_bucket(-1, words),
                           array(select width_bucket(word, words) - width_bucket(word - 1, words) from unnest(_words) word)) end)
                       order by p.id), '[]')
              from passage p, lateral (select source, written, label from indexed where workspace = c.workspace and id = p.file offset 0) i
             where p.workspace = c.workspace and p.id = any(ids));
end $$;

-- [passages to rank, how many passages there are, how many words, how many passages have each word, what is not
-- yet indexed in the tree, and in sources]. All is of one snapshot, so no file falls between the two.
create function api_search(_secret bytea, _scope jsonb, _words integer[], _weights float8[], _set integer,
                           _vector text, _limit integer, _exact boolean) returns json
language plpgsql stable set work_mem = '32MB' as $$
declare
    c caller := authenticate(_secret);
    x search_index := (select i from search_index i where workspace = c.workspace);
    sc scope := scope_in(c, x, _scope);
    is_restricted boolean := c.rules is not null or sc.path <> '' or (sc.commits).after is not null or sc.rows is not null;
    result record;
begin
    if cardinality(_words) > 400 or _limit not between 1 and 2000 then
        perform fail('E2BIG', 'A search has at most 400 words and 2,000 passages.');
    end if;
    _set := (select id from vector_set where workspace = c.workspace and id = _set
                and dimensions = cardinality(string_to_array(_vector, ',')));
    _exact := _exact or is_restricted and finds_few(c, sc, x);
    if not _exact then
        result := search_indexes(c, sc, x, _words, _weights, _set, _vector, _limit);
        _exact := result.chosen is null;
    end if;
    if _exact then
        result := search_all(c, sc, _words, _weights, _set, _vector, _limit);
    end if;
    return json_build_array(passages_json(c, result.chosen, _words, _set, _vector), result.passages, result.total,
                            result.counts, unindexed_json(c, sc, x), unindexed_items_json(c, sc));
exception when undefined_table then
    perform fail('changed', 'The model changed meanwhile. Try again.');
end $$;
