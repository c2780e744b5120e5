-- The links between files. A link is kept as it was written, and finds its file by name when it is followed.

-- Where a change put a file, and where each later move of a folder above it would have.
create function paths_after(c caller, ch change) returns bytea[] language plpgsql stable as $$
begin
    if folder_path(c, ch.parent, c.head) = folder_of(ch.path) then
        return array[ch.path];
    end if;
    return array(
        with recursive above (folder) as (
            select ch.parent
            union
            select e.parent from above, entry e where e.inode = folder and e.workspace = c.workspace and e.branch in (0, c.branch))
        select ch.path
        union
        select moved from above, change m, lateral (select folder_path(c, ch.parent, m.commit) || '/'::bytea || name_in(ch.path)) p (moved)
         where m.document = folder and m.workspace = c.workspace and m.commit > ch.commit and m.kind = 'rename'
           and in_history(c, m.branch, m.commit) and in_view(c, moved, false));
end $$;

-- For each slug, the files that have or had it: [file, the commit that wrote its bytes, the paths at which it had the name,
-- the commit that gave it the name, the one that took it away].
create function api_named(_secret bytea, _slugs jsonb) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg((
        select coalesce(json_agg(json_build_array(
                   json_build_array(b64(n.path), (n.v).inode, (n.v).born, (n.v).size), (n.v).written,
                   array(select b64(path) from unnest(paths_after(c, n.ch)) path), (n.ch).commit,
                   case when (n.ch).path <> n.path then name_lost(c, n.ch) end)), '[]')
          from named(c, slug) n) order by place), '[]')
              from jsonb_array_elements_text(_slugs) with ordinality given (slug, place));
end $$;

-- Of every name that the caller may know the file at a path by.
create function slugs_of_file(c caller, _path bytea) returns setof text language sql stable as $$
    select slug_of(_path)
    union
    select slug_of(ch.path) from resolve(c, _path) v, change ch
     where ch.document = v.document and ch.workspace = c.workspace and ch.kind in ('create', 'rename') and not ch.aside
       and in_history(c, ch.branch, ch.commit) and can_see_at(c, v, _path) and in_view(c, ch.path, false)
$$;

create function links_among(_links jsonb, _slugs text[]) returns jsonb language sql stable
    return case when jsonb_array_length(_links) = 1 then _links else (
        select jsonb_agg(link) from jsonb_array_elements(_links) link where slug_of(convert_to(link ->> 0, 'UTF8')) = any(_slugs)) end;

-- The Markdown files whose links are not kept as the caller's tree has them. With `_all` false, only its overlay.
create function unlinked_files(c caller, x search_index, _all boolean) returns setof stored_file language sql stable as $$
    select f.* from (select inode from drafted where workspace = c.workspace and branch = c.branch
                     union
                     select inode from recent_inodes(c, x, false) recent (inode)
                      where _all and (c.frozen or not exists (select from record where inode = recent.inode and workspace + 0 = c.workspace))
                    ) recent, file_of(c, recent.inode, '', x.ignored_pattern) f
     where lower(encode(f.path, 'escape')) ~ '\.(md|markdown)$'
       and not exists (select from record where inode = f.inode and (content, written) = (f.content, f.written)
                                            and workspace + 0 = c.workspace)
       and (c.frozen or in_overlay(c, f.inode) or not exists (
                select from indexed where inode = f.inode and (content, written) = (f.content, f.written)
                                      and workspace + 0 = c.workspace and label = label_of(f, x.ignored_pattern)))
$$;

-- The files that may link to any of the paths: [their slugs, [file, the commit that wrote it, links, writer], the files that
-- the client must read for itself]. A search gets the latest thousand with their writers, and reads only its own overlay.
create function api_linking(_secret bytea, _paths jsonb, _for_search boolean) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    x search_index := (select s from search_index s where workspace = c.workspace);
    wanted text[] := array(select distinct slugs_of_file(c, path) from unnest(paths_in(_paths)) path);
    unread stored_file[] := array(select f from unlinked_files(c, x, not _for_search) f);
    most integer := case when _for_search then 1000 end;
begin
    return json_build_array(wanted, (
        with records as materialized (
            select * from (select * from record where slugs && wanted offset 0) r where workspace = c.workspace
             order by written desc limit most
        ), linking as (
            -- As main has them, their folders' paths are at hand.
            select b.path || '/'::bytea || r.name as path, r.inode, v.born, v.size, r.written, r.links
              from records r join rule_file b on (b.workspace, b.folder, b.name) = (c.workspace, r.folder, 'BASE.yaml'),
                   newest_version(on_main(c), r.inode) v
             where not c.frozen and (c.branch = 0 or not in_overlay(c, r.inode))
               and (c.rules is null or in_view(c, b.path || '/'::bytea || r.name, false))
            union all
            select f.path, f.inode, f.born, f.size, f.written, kept.links
              from (select inode, content, written, links from records where c.frozen or c.branch <> 0 and in_overlay(c, inode)
                    union all
                    (select inode, content, written, links from (select * from indexed where slugs && wanted offset 0) i
                      where workspace = c.workspace and inode <> all(array(select inode from unnest(unread)))
                        and not exists (select from record where (inode, content, written) = (i.inode, i.content, i.written)
                                                             and workspace + 0 = c.workspace)
                      order by written desc limit most)) kept, file_of(c, kept.inode, '', x.ignored_pattern) f
             where (f.content, f.written) = (kept.content, kept.written))
        select coalesce(json_agg(json_build_array(json_build_array(b64(path), inode, born, size), written, links_among(links, wanted),
                                                  case when _for_search then writer_json(c, written) end)), '[]') from linking
    ), array(select json_build_array(file_json(f), f.written, json_build_array(),
                                     case when _for_search then writer_json(c, f.written) end) from unnest(unread) f));
end $$;
