-- Finding the files that the catalog of playbooks may list, without sending it any others.

create function is_markdown_name(_name bytea) returns boolean language sql stable
    return convert_from(_name, 'LATIN1') ~* '\.(md|markdown|mdx)$';

-- False only if the bytes that are in Postgres show that it lacks the word. Without its NULs, UTF-16 reads as ASCII.
create function may_hold_word(c caller, f stored_file, _word text) returns boolean language sql stable
    return coalesce((
        select strpos(lower(replace(encode(x.data, 'escape'), '\000', '') collate "C"), _word) > 0
          from version_born(c, (f).inode, (f).born) v, extents_of(c, v, 0, 1) x where x.length >= (f).size limit 1), true);

-- The files that search does not ignore, and that have one of `_names`, or are Markdown that may hold `_word`. `_bits` are
-- those of its trigrams. UTF-16 has no signature. When such files are many, walking the tree costs less than finding
-- each one's path.
create function api_playbook_files(_secret bytea, _names jsonb, _word text, _bits integer[]) returns json
language plpgsql stable set work_mem = '32MB' as $$
declare
    most constant integer := 2000;
    c caller := authenticate(_secret);
    x search_index := (select i from search_index i where workspace = c.workspace);
    names bytea[] := paths_in(_names);
    may_match text := format('(signature is null or %s)', (
        select coalesce(string_agg(format('get_bit(signature, %s %% (8 * length(signature))) = 1', bit), ' and '), 'true')
          from unnest(_bits) bit));
    inodes bigint[];
    files json;
begin
    -- A file with several names has only their extension as its label.
    execute format('select array(select inode from indexed where workspace = $1 and inode is not null
                                    and (label = any($2 || ''.md''::bytea) or %s and is_markdown_name(label)) limit $3)', may_match)
       into inodes using c.workspace, names, most;
    inodes := inodes || array(select * from recent_inodes(c, x, false) limit most);
    execute format(
        'select coalesce(json_agg(file_json(f) order by f.path), ''[]'') from %s f
          where case when name_in(f.path) = any($4) then true
                     when not is_markdown_name(name_in(f.path)) then false
                     when (select not %s from indexed where inode = f.inode and content = f.content
                                                        and written = f.written and workspace + 0 = ($1).workspace) then false
                     else may_hold_word($1, f, $5) end',
        case when cardinality(inodes) < most then '(select distinct unnest($3) as inode) i, file_of($1, i.inode, '''', $2)'
             else 'files_under($1, '''', $2)' end, may_match)
       into files using c, x.ignored_pattern, inodes, names, _word;
    return files;
end $$;
