-- The names that files have and have had, by which links find them.

-- A name without its folder, its .md, and ASCII's case, spacing and punctuation. The index `change_name` has this,
-- and serves only a comparison in the collation "C".
create function slug_of(_path bytea) returns text language sql immutable
    return regexp_replace(lower(encode(_path, 'escape') collate "C"), '^.*/|\.md$|[^a-z0-9/.]|\.', '', 'g');

-- No name gives a longer slug, and an index could not hold every one.
create function slugs_in(_links jsonb) returns text[] language sql stable
    return array(select distinct slug from jsonb_array_elements(_links) link, slug_of(convert_to(link ->> 0, 'UTF8')) slug
                  where length(slug) <= 765);

-- The commit that took away the name which a change gave, if one has.
create function name_lost(c caller, ch change) returns bigint language sql stable
    return (select max(commit) from change
             where document = (ch).document and workspace = (c).workspace and commit >= (ch).commit and kind = 'rename'
               and not aside and in_history(c, branch, commit) and old_parent = (ch).parent and name_in(old_path) = name_in((ch).path));

-- Each time that a file of the caller's tree was given a name, unless it has gone or is out of sight.
create function named(c caller, _slug text) returns table (ch change, v version, path bytea)
language plpgsql stable as $$
begin
    for ch in select distinct on (x.document, x.path) x.*
                from (select * from change where slug_of(change.path) = _slug collate "C" and kind in ('create', 'rename')
                                             and not is_folder and not quiet offset 0) x
               where workspace = c.workspace and not aside and document > 0
                 and (branch = c.branch and branch <> 0 or branch = 0 and commit <= c.fork_point)
               order by x.document, x.path, commit limit 2000
    loop
        v := current_version(c, ch.document);
        continue when v.inode is null or v.died is not null or not in_view(c, ch.path, false);
        path := (select n.path from names_of(c, v, c.head) n where c.rules is null or can_see_at(c, v, n.path)
                  order by n.path = ch.path desc limit 1);
        if path is not null then
            return next;
        end if;
    end loop;
end $$;

-- The slugs by which a relation may name the same records as this one does.
create function slug_aliases(c caller, _slug text, _folder bytea) returns setof text language sql stable as $$
    select _slug
    union
    select slug_of(x.path) from named(c, _slug) n, change x
     where _folder in (folder_of(n.path), folder_of((n.ch).path)) and x.document = (n.ch).document and x.workspace = c.workspace
       and x.kind in ('create', 'rename') and not x.aside and not x.quiet and in_history(c, x.branch, x.commit)
$$;

-- The names that a folder's records have lost, as [slug, the commit that took it, the record's name now, whether another has it].
create function api_former_names(_secret bytea, _path bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    folder bigint := (resolve(c, _path)).inode;
begin
    return (select coalesce(json_agg(json_build_array(slug, lost, b64(name_in(path)), is_taken) order by lost), '[]') from (
        select slug, n.path, name_lost(c, n.ch) as lost, bool_or(slug_of(n.path) = slug) over (partition by slug) as is_taken
          from (select distinct slug_of(old_path) as slug from change
                 where old_parent = folder and workspace + 0 = c.workspace and kind = 'rename' and not is_folder and not aside
                   and is_record_name(name_in(old_path))) former, named(c, slug) n
         where (n.ch).parent = folder) known
     where slug_of(path) <> slug and lost is not null);
end $$;
