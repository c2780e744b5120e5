-- Indexed grep.

-- The text files that may have a match, by path. `_needed` are alternatives, each a list of bits that a signature
-- must have. When those files are many, walking the tree costs less than finding each one's path.
create function api_grep(_secret bytea, _path bytea, _needed jsonb) returns json language plpgsql stable
set work_mem = '32MB' as $$
declare
    most constant integer := 2000;
    c caller := authenticate(_secret);
    x search_index := (select i from search_index i where workspace = c.workspace);
    may_match text := format('(encoding <> %L) is true or is_text and (signature is null or %s)', (
        select coalesce(encoding, '') from workspace where id = c.workspace), (
        select string_agg(coalesce((
                   select string_agg(format('get_bit(signature, %s %% (8 * length(signature))) = 1', bit::integer), ' and ')
                     from jsonb_array_elements_text(alternative) bit), 'true'), ' or ')
          from jsonb_array_elements(_needed) alternative));
    inodes bigint[];
    files json;
begin
    execute format('select array(select inode from indexed where workspace = $1 and (%s) limit $2)', may_match)
       into inodes using c.workspace, most;
    inodes := inodes || array(select * from recent_inodes(c, x, true) limit most);
    execute format(
        'select coalesce(json_agg(file_json(f) order by f.path), ''[]'') from %s f
          where not f.quiet and coalesce((select %s from indexed where inode = f.inode and content = f.content
                                                  and written = f.written and workspace + 0 = ($1).workspace), true)',
        case when cardinality(inodes) < most then '(select distinct unnest($3) as inode) i, file_of($1, i.inode, $2, null)'
             else 'files_under($1, $2, null)' end, may_match)
       into files using c, _path, inodes;
    return files;
end $$;
