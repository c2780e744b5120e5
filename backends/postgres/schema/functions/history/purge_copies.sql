-- What a client needs to find editors' copies of a purged path. The client alone decides what is one.

-- A file's name, less what vim and emacs put around it for a copy in another folder.
create function bare_name(_path bytea) returns text language sql stable
    return regexp_replace(convert_from(_path, 'LATIN1'), '^.*(/#?|[%!])|(\.~[0-9]+~|~|#|\.sw[a-p])$', '', 'g');

-- Answers [the folders that are at or under the path or ended there, the one that it is in, mount points, files].
-- The files are those that have been at or under the path, and all that have shared a folder with them, or a bare name.
-- Each is [document, whether it is of the first kind, its last change, each name that it
-- was given as [folder, path, when], the paths that main has it at, whether any of its content is still stored].
create function api_purge_neighbours(_secret bytea, _path bytea, _folder bytea) returns json language plpgsql as $$
declare
    c caller := on_main(authenticate_owner(_secret, 'purge'));
    documents bigint[] := array(select documents_ever_at(c, _path));
    home bigint := (resolve(c, _folder)).inode;
    inside bigint[] := array(select distinct inode from version
                              where workspace = c.workspace and document in (select unnest(documents)) and is_folder(mode)
                                and coalesce(is_within(folder_path(c, inode, c.head), _path), true));
    folders bigint[] := array(select parent from change
                               where workspace = c.workspace and document in (select unnest(documents)) and not is_folder
                              union select home);
    bare_names text[] := array(select bare_name(path) from change
                           where workspace = c.workspace and document in (select unnest(documents)) and not is_folder
                          union select bare_name(_path));
begin
    return json_build_array(inside, home, array(select distinct mount from lease
                                                 where workspace = c.workspace and mount is not null), (
        select coalesce(json_agg(json_build_array(
                   document, document in (select unnest(documents)), changed, names,
                   array(select b64(folder_path(c, e.parent, c.head) || '/'::bytea || e.name)
                           from unnest(inodes) i, version v, entry e
                          where v.workspace = c.workspace and v.branch = 0 and v.inode = i and v.died is null
                            and v.document = file.document
                            and e.workspace = c.workspace and e.inode = i and e.branch = 0 and e.died is null),
                   exists (select from unnest(inodes) i, lateral (
                               select * from version where workspace = c.workspace and branch = 0 and inode = i
                               union all
                               select * from version where inode = i and workspace = c.workspace and branch <> 0) v
                            where v.document = file.document and v.size > 0 and not v.forgotten))), '[]')
          from (select ch.document, max(k.time) as changed, array_agg(distinct ch.inode) as inodes,
                       coalesce(json_agg(json_build_array(ch.parent, b64(ch.path), k.time) order by ch.commit, ch.step)
                                -- A backup becomes a document of its own by the last kind: see `inherit_document`.
                                filter (where ch.kind in ('create', 'rename') or ch.kind = 'set' and ch.part = -1), '[]') as names
                  from change ch join commit k on k.workspace = c.workspace and k.number = ch.commit
                 where ch.workspace = c.workspace and ch.document in (
                           select document from change
                            where workspace = c.workspace and parent in (select unnest(folders)) and not is_folder and document > 0
                           union
                           select document from change
                            where workspace = c.workspace and kind in ('create', 'rename') and not is_folder and document > 0
                              and bare_name(path) in (select unnest(bare_names)))
                 group by ch.document) file));
end $$;

-- The latest bytes that some documents hold in rows, to compare them by.
create function api_purge_samples(_secret bytea, _documents jsonb) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'purge');
begin
    return (select coalesce(json_agg(b64(data)), '[]') from (
        select data from extent
         where workspace = c.workspace and data is not null and content in (
                   select v.content
                     from (select distinct document, branch, inode from change
                            where workspace = c.workspace
                              and document = any(array(select jsonb_array_elements_text(_documents)::bigint))) ch
                     join version v using (document, branch, inode)
                    where v.workspace = c.workspace)
         order by born desc limit 256) latest);
end $$;
