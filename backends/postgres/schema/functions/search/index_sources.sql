-- Which sources the index should read, and what it has of them.

create function source_changed_since(c caller, s source) returns boolean language sql stable
    return exists (select from change where document = -(s).id and workspace = (c).workspace
                                        and commit > (s).indexed_until and branch = 0);

create function is_source_behind(c caller, x search_index, s source) returns boolean language sql stable
    return (s).removed is null and (s).settings ? 'indexed'
       and ((s).indexed is null or (s).indexed < (x).asked or source_changed_since(c, s));

-- Drops what sources no longer offer, and answers [the time, the head, the ids of the sources to read].
create function api_index_sources(_secret bytea) returns json language plpgsql as $$
declare
    c caller := require_owner(authenticate(_secret), 'change the search index');
    x search_index;
    s source;
begin
    select * into x from search_index where workspace = c.workspace;
    for s in select * from source where workspace = c.workspace and indexed is not null
                                    and (removed is not null or not settings ? 'indexed') loop
        perform locked_index(c);
        perform remove_indexed(c, array(select id from indexed where source = s.id and workspace = c.workspace));
        update source set indexed = null, index_problem = null where workspace = c.workspace and id = s.id;
    end loop;
    return json_build_array(clock_timestamp(), c.head, array(
        select id from source o
         where workspace = c.workspace and removed is null and settings ? 'indexed' and (is_source_behind(c, x, o)
            or indexed + make_interval(secs => least(coalesce((settings ->> 'every')::float, 60),
                                                     case when index_problem is not null then 60 end)) < clock_timestamp())));
end $$;

-- What the index has of a source, as [path, digest].
create function api_index_items(_secret bytea, _source integer) returns json language plpgsql as $$
declare
    c caller := require_owner(authenticate(_secret), 'change the search index');
begin
    update source set indexed = '-infinity' where workspace = c.workspace and id = _source and indexed is null;
    return (select coalesce(json_agg(json_build_array(b64(path), digest)), '[]')
              from indexed where source = _source and workspace = c.workspace);
end $$;

-- Ends a reading that began at that time and commit.
create function api_index_source_read(_secret bytea, _source integer, _gone jsonb, _began timestamptz, _head bigint,
                                      _problem text) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    perform remove_indexed(c, array(
        select (select id from indexed where source = _source and workspace = c.workspace
                                         and sha256(path) = sha256(decode(gone, 'base64')))
          from jsonb_array_elements_text(_gone) gone));
    update source set indexed = _began, indexed_until = _head, index_problem = left(_problem, 4096)
     where workspace = c.workspace and id = _source;
end $$;
