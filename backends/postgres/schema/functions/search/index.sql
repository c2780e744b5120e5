-- Keeping the search index: changes go into a queue of inodes, and one worker empties it.

create function add_search_index(_workspace integer) returns void language sql as $$
    insert into search_index (workspace, ignored, ignored_pattern)
    select _workspace, array_agg(name), '/(?:' || string_agg(replace(regexp_replace(name, '[.$]', '\\\&', 'g'), '*', '[^/]*'), '|') || ')(?:/|$)'
      from unnest('{.hg,.svn,node_modules,bower_components,.venv,venv,site-packages,__pycache__,.mypy_cache,
                    .pytest_cache,.ruff_cache,.tox,.gradle,.terraform,.next,*.min.js,*.min.css,*.js.map,
                    package-lock.json,pnpm-lock.yaml,*.lock,go.sum,~$*}'::text[]) name
$$;

-- The name that a file is read under. A hard link's other names may be hidden, so only its extension counts.
create function label_of(f stored_file, _ignored text) returns bytea language sql stable
    return case when (f).quiet or is_ignored((f).path, false, _ignored) then null
                when (f).nlink = 1 then name_in((f).path)
                else convert_to(coalesce(substring(subject_of((f).path, false) from '\.[^./]*$'), ''), 'LATIN1') end;

-- Whether it was read under another encoding than the workspace now has.
create function is_misread(i indexed) returns boolean language sql stable
    return (i).encoding is not null
       and (i).encoding <> (select coalesce(encoding, '') from workspace where id = (i).workspace);

create function locked_index(c caller) returns search_index language plpgsql as $$
declare
    x search_index;
begin
    perform require_owner(c, 'change the search index');
    select * into x from search_index where workspace = c.workspace for no key update;
    return x;
end $$;

create function enqueue(c caller, _inodes bigint[], _commit bigint) returns void language sql as $$
    insert into unindexed (workspace, inode, commit)
    select distinct c.workspace, inode, _commit from unnest(_inodes) inode where inode > 1
    on conflict (workspace, inode) do update set commit = greatest(unindexed.commit, _commit), retry = null
$$;

create function enqueue_all(c caller) returns void language sql
    return enqueue(c, array(select inode from version where workspace = (c).workspace and has_bytes(version)
                            union all
                            select inode from indexed where workspace = (c).workspace), 0);

-- Whether moving a folder could change what is ignored in it.
create function changes_ignoring(x search_index, ch change) returns boolean language sql stable
    return (ch).kind = 'rename' and (ch).is_folder and (
        is_ignored((ch).old_path, true, (x).ignored_pattern) <> is_ignored((ch).path, true, (x).ignored_pattern)
        or exists (select from unnest((x).ignored) glob where rtrim(glob, '/') like '%/%'));

create function inodes_in(c caller, _folder bigint) returns setof bigint language sql stable as $$
    select inode from files_under(c, folder_path(c, _folder, c.head), null)
$$;

-- Queues what has changed, and answers whether this lease is the one that indexes. The last moment's commits
-- wait, since a save is often several.
create function api_index_follow(_secret bytea) returns json language plpgsql as $$
declare
    c caller := require_owner(on_main(authenticate(_secret)), 'change the search index');
    x search_index;
    until bigint;
    b branch;
begin
    select * into x from search_index where workspace = c.workspace;
    if x.lease <> c.lease and exists (select from lease where workspace = c.workspace and id = x.lease
                                                          and ended is null and expires > clock_timestamp()) then
        return 'false';
    elsif x.lease = c.lease and x.followed = c.head
          and not exists (select from branch where workspace = c.workspace and id > x.last_branch) then
        return 'true';
    end if;
    x := locked_index(c);
    select coalesce(max(number), x.followed) into until from commit
     where workspace = c.workspace and number > x.followed and number <= least(c.head, x.followed + 5000)
       and time not between clock_timestamp() - interval '300 ms' and clock_timestamp();
    perform enqueue(c, array_agg(inode) || array_agg(replaced), commit) from change
      where workspace = c.workspace and commit > x.followed and commit <= until and document > 0 and not is_folder
      group by commit;
    perform enqueue(c, array(select inodes_in(c, ch.inode)), commit) from change ch
      where workspace = c.workspace and commit > x.followed and commit <= until and branch = 0 and changes_ignoring(x, ch);
    -- A branch that starts in the past sees versions that the index has let go.
    for b in select * from branch where workspace = c.workspace and id > x.last_branch order by id loop
        x.last_branch := b.id;
        perform enqueue(c, array_agg(inode) || array_agg(replaced), 0) from change
          where workspace = c.workspace and commit > b.forked_at and document > 0 and not is_folder
            and b.kind = 'branch' and b.removed is null;
    end loop;
    update search_index set followed = until, last_branch = x.last_branch, lease = c.lease where workspace = c.workspace;
    return 'true';
end $$;

-- Each of an inode's contents that main, a branch or a proposal shows.
create function wanted_files(c caller, _inode bigint) returns table (f stored_file, is_draft boolean)
language plpgsql stable as $$
declare
    changed bigint := (select coalesce(died, born) from newest_version(c, _inode));
begin
    return query
    select distinct on (file.content, file.written) file, tree.id <> 0
      from (select 0 as id, c as seen
            union all
            -- The first of the two kinds lets the index of names serve.
            select b.id, in_branch(c, b) from branch b
             where workspace = c.workspace and removed is null and kind <> 'proposals' and kind = 'branch' and forked_at < changed
            union all
            select b.id, in_branch(c, b) from version v, branch b
             where v.inode = _inode and v.workspace = c.workspace and v.branch <> 0 and v.died is null
               and b.workspace = c.workspace and b.id = v.branch and b.removed is null) tree,
           file_of(tree.seen, _inode, '', null) file
     order by file.content, file.written, tree.id;
end $$;

create function count_words(c caller, _passages bigint[], _sign integer) returns void language plpgsql as $$
declare
    unused integer[];
begin
    if cardinality(_passages) = 0 then
        return;
    end if;
    with counted as (
        select words from passage where workspace = c.workspace and id = any(_passages)
    ), totals as (
        update search_index set passages = passages + _sign * (select count(*) from counted),
                                words = words + _sign * (select coalesce(sum(cardinality(words)), 0) from counted)
         where workspace = c.workspace
    ), terms as (
        insert into term
        select c.workspace, word, _sign * count(*) from counted, lateral (select distinct unnest(words) as word) own
         group by word order by word
        on conflict (workspace, word) do update set passages = term.passages + excluded.passages
        returning word, passages)
    select array_agg(word) into unused from terms where passages <= 0;
    delete from term where workspace = c.workspace and word = any(unused);
end $$;

create function remove_passages(c caller, _passages bigint[]) returns void language plpgsql as $$
begin
    perform count_words(c, _passages, -1);
    delete from passage where workspace = c.workspace and id = any(_passages);
end $$;

create function remove_indexed(c caller, _files bigint[]) returns void language plpgsql as $$
begin
    perform remove_passages(c, array(select id from passage where file = any(_files)));
    delete from indexed where workspace = c.workspace and id = any(_files);
end $$;

-- Files to read, as [file, label], newest first. Inodes that need none leave the queue, and then their outdated
-- rows go. Null if nothing is due.
create function api_index_due(_secret bytea, _limit integer) returns json language plpgsql as $$
declare
    c caller := require_owner(on_main(authenticate(_secret)), 'change the search index');
    x search_index;
    queued bigint;
    w record;
    i indexed;
    kept bigint[];
    outdated bigint[] := '{}';
    items json[] := '{}';
    before integer;
begin
    if not exists (select from unindexed where workspace = c.workspace and (retry > clock_timestamp()) is not true) then
        return 'null';
    end if;
    x := locked_index(c);
    for queued in select inode from unindexed where workspace + 0 = c.workspace and (retry > clock_timestamp()) is not true
                   order by commit desc limit _limit
    loop
        before := cardinality(items);
        kept := '{}';
        for w in select f, is_draft, label_of(f, x.ignored_pattern) as label from wanted_files(c, queued) loop
            select * into i from indexed
             where inode = queued and content = (w.f).content and written = (w.f).written and workspace + 0 = c.workspace;
            if not found or i.label is distinct from w.label or is_misread(i) then
                items := items || json_build_array(file_json(w.f), b64(w.label));
            elsif i.is_draft <> w.is_draft then
                update indexed set is_draft = w.is_draft where workspace = c.workspace and id = i.id;
            end if;
            kept := kept || i.id;
        end loop;
        if cardinality(items) = before then
            outdated := outdated || array(select id from indexed where inode = queued and workspace + 0 = c.workspace
                                                                   and id <> all(kept));
            delete from unindexed where workspace = c.workspace and inode = queued;
        end if;
    end loop;
    perform remove_indexed(c, outdated);
    return to_json(items);
end $$;

-- The same passage of the same file is always in the same samples, so a rebuild changes no score.
create function samples_of(_digest text, _holder text) returns integer[] language sql immutable
    return array(select -n from generate_series(10, 1, -1) n where hashtext(_digest || _holder) & ((1 << 2 * n) - 1) = 0);

create function given_passages(_file jsonb)
returns table (place integer, line integer, last_line integer, lines integer[], digest uuid, words integer[], heading text, text text)
language sql immutable as $$
    select place::integer, (p ->> 0)::integer, (p ->> 1)::integer, (p ->> 2)::integer[], (p ->> 3)::uuid,
           samples_of(p ->> 3, coalesce(_file ->> 'inode', _file ->> 'path')) ||
           (p ->> 4)::integer[], p ->> 5, p ->> 6
      from jsonb_array_elements(_file -> 'passages') with ordinality given (p, place)
$$;

-- The row for a file's new bytes. Taking over the inode's outdated row lets an append keep its earlier passages.
create function row_for_file(c caller, _file jsonb) returns bigint language plpgsql as $$
declare
    v version := version_born(c, (_file ->> 'inode')::bigint, (_file ->> 'version')::bigint);
    taken bigint;
    targets text[] := nullif(slugs_in(_file -> 'links'), '{}');
begin
    if v.forgotten is not false then
        return null;
    end if;
    select id into taken from indexed i
     where inode = v.inode and workspace + 0 = c.workspace and ((content, written) = (v.content, v.written) or not exists (
            select from wanted_files(c, v.inode) w where ((w.f).content, (w.f).written) = (i.content, i.written)))
     order by (content, written) = (v.content, v.written) desc limit 1;
    if found then
        update indexed set content = v.content, written = v.written, label = bytes_of(_file, 'label'),
                           is_text = (_file ->> 'is_text')::boolean, signature = bytes_of(_file, 'signature'),
                           problem = _file ->> 'problem', links = _file -> 'links', slugs = targets,
                           encoding = _file ->> 'encoding'
         where workspace = c.workspace and id = taken;
    else
        insert into indexed (workspace, inode, content, written, label, is_text, signature, problem, links, slugs, encoding)
        values (c.workspace, v.inode, v.content, v.written, bytes_of(_file, 'label'), (_file ->> 'is_text')::boolean,
                bytes_of(_file, 'signature'), _file ->> 'problem', _file -> 'links', targets, _file ->> 'encoding')
        returning id into taken;
    end if;
    return taken;
end $$;

create function row_for_item(c caller, _file jsonb) returns bigint language sql as $$
    insert into indexed (workspace, written, is_text, problem, source, part, path, digest)
    select c.workspace,
           coalesce((select max(commit) from change
                      where substring(path for 512) = substring(own for 512) and workspace = c.workspace
                        and path = own and branch = 0), 0),
           false, _file ->> 'problem', (_file ->> 'source')::integer, bytes_of(_file, 'part'), own, (_file ->> 'digest')::uuid
      from bytes_of(_file, 'path') own
    on conflict (source, workspace, sha256(path)) where source is not null
    do update set written = excluded.written, problem = excluded.problem, digest = excluded.digest
    returning id
$$;

-- Each is a file that `api_index_due` named, or a source's row or object, with its passages.
create function api_index_store(_secret bytea, _files jsonb) returns void language plpgsql as $$
declare
    c caller := on_main(authenticate(_secret));
    x search_index := locked_index(c);
    item jsonb;
    files bigint[] := '{}';
    own bigint;
    n integer := 0;
    changed bigint[] := '{}';
    last bigint := (select coalesce(max(id), 0) from passage where workspace = c.workspace);
begin
    for item in select jsonb_array_elements(_files) loop
        own := case when item ? 'source' then row_for_item(c, item) else row_for_file(c, item) end;
        files := array_append(files, own);
        if exists (select from passage where file = own) then
            changed := changed || array(
                select id from passage where file = own and place in (
                    select place from (select place, line, last_line, lines, digest, words from passage where file = own
                                       except
                                       select place, line, last_line, lines, digest, words from given_passages(item)) gone));
        end if;
    end loop;
    perform remove_passages(c, changed);
    for item in select jsonb_array_elements(_files) loop
        n := n + 1;
        insert into passage (workspace, file, place, line, last_line, lines, digest, words, heading, text)
        select c.workspace, files[n], p.* from given_passages(item) p where files[n] is not null
        on conflict (file, place) do nothing;
    end loop;
    perform count_words(c, array(select id from passage where workspace = c.workspace and id > last), 1);
end $$;

-- A file whose bytes could not be fetched stays in the queue, and out of the others' way.
create function api_index_postpone(_secret bytea, _inode bigint, _problem text) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    update unindexed set retry = clock_timestamp() + interval '15 s', problem = _problem
     where workspace = c.workspace and inode = _inode;
end $$;

-- For when the queue has run empty. Removing a branch makes no commit, so its rows are looked at now and then.
create function api_index_tidy(_secret bytea) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    -- Every search would read through the entries that wait to be merged.
    perform pg_catalog.gin_clean_pending_list('passage_words');
    if x.swept < now() - interval '10 minutes' then
        perform sweep_vectors(c), enqueue(c, array(select inode from indexed where workspace = c.workspace and is_draft), 0);
        update search_index set swept = now() where workspace = c.workspace;
    end if;
end $$;

-- After gc or purge: removes what came from forgotten versions, and from sources at or under a purged path.
create function api_sweep_index(_secret bytea, _path bytea) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    x search_index := locked_index(c);
begin
    perform remove_indexed(c, array(
        select id from indexed i
         where workspace = c.workspace and case when source is not null then is_within(path, _path) else not exists (
            select from version where workspace = c.workspace and branch = 0 and inode = i.inode and not forgotten
                                  and content = i.content and written = i.written
            union all
            select from version where inode = i.inode and workspace = c.workspace and branch <> 0 and branch > 0
                                  and not forgotten and content = i.content and written = i.written) end));
    perform sweep_vectors(c);
end $$;
