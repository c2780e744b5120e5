-- What a save may have been made from: the versions that its agent opened or wrote, and who changed the file since.

-- `_item` is a report whose name, document and [inode, version, attention] are at 4, 5 and 7. It is only the client's
-- claim, so the view is checked when it is given back. A name keeps its last four reads, and two lesser looks.
create function keep_merge_base(c caller, _folder bigint, _item jsonb) returns void language plpgsql as $$
declare
    new merge_base := row(c.workspace, frozen_branch(c), c.agent, _folder, decode(_item ->> 4, 'base64'),
                          (_item -> 7 ->> 0)::bigint, (_item -> 7 ->> 1)::bigint, (_item ->> 5)::bigint, c.lease,
                          least(greatest((_item -> 7 ->> 2)::integer, 1), 4));
begin
    insert into merge_base as old values (new.*) on conflict (folder, name, workspace, agent, branch, version)
    do update set lease = new.lease, attention = new.attention where old.attention <= new.attention;
    delete from merge_base where ctid in (
        select ctid from merge_base
         where (folder, name, workspace, agent, branch) = (new.folder, new.name, c.workspace, c.agent, new.branch)
           and (attention >= 3) = (new.attention >= 3)
         order by version desc offset case when new.attention >= 3 then 4 else 2 end for update skip locked);
end $$;

-- Those of removed agents and branches, and those whose file or bytes are gone.
create function drop_useless_merge_bases(c caller) returns void language plpgsql as $$
begin
    delete from merge_base where ctid in (
        select m.ctid from merge_base m, version_born(c, m.inode, m.version) v
         where m.workspace = c.workspace
           and (v.inode is null or v.forgotten
                or m.branch = 0 and (current_version(on_main(c), m.document)).died is not null
                                and (child(on_main(c), m.folder, m.name)).inode is null
                or exists (select from agent where workspace = c.workspace and id = m.agent and removed is not null)
                or exists (select from branch where workspace = c.workspace and id = m.branch and removed is not null))
           for update of m skip locked);
end $$;

-- The latest changes to a document's bytes or name in the caller's tree, up to a version, newest first.
create function recent_changes(c caller, v version)
returns table (commit bigint, inode bigint, kind text, save bigint, agent integer, lease bigint, writers integer[])
language sql stable as $$
    select ch.commit, ch.inode, ch.kind, k.save, k.agent, k.lease, ch.writers
      from (select * from change
             where document = v.document and workspace = c.workspace and commit <= v.born and not aside
               and kind in ('create', 'write', 'append', 'rename')
               and (branch + 0 = c.branch or branch + 0 = 0 and commit <= c.fork_point)
             order by commit desc, step desc limit 200) ch,
           lateral (select * from commit where workspace = c.workspace and number = ch.commit offset 0) k
     order by ch.commit desc, ch.step desc
$$;

-- What a save over `theirs` needs to know: [path, policy, quiet, saves, whether those are all, bases, texts].
-- A save is [version, author, whether it only appended], for the last 16, newest first. Its author is this
-- `run`, an `earlier` or a `concurrent` run of the same agent, or an `other` agent.
-- A base is [version, attention, whether the agent wrote it, what it had submitted if that was merged].
-- The texts are [version, extents] of the small versions that the client is likeliest to compare.
create function save_context(c caller, _folder bigint, _name bytea, theirs version) returns json
language plpgsql stable as $$
declare
    path bytea := visible_folder_path(c, _folder) || '/'::bytea || _name;
    began bigint := (select since from lease where workspace = c.workspace and id = c.lease);
    r record;
    v version;
    author text;
    is_whole boolean := true;
    is_shared boolean := false;
    credit bigint := 256 << 10;
    changes integer := 0;
    writes integer := 0;
    revisions json[] := '{}';
    bases json[] := '{}';
    wanted version[] := '{}';
begin
    -- The commits of one save are one revision, and so are a lease's appends in a row.
    for r in
        select max(commit) as commit, (array_agg(inode order by commit desc))[1] as inode, min(agent) as agent,
               min(lease) as lease, max(save) as save, bool_and(kind = 'append') as is_append, count(*) as changes,
               bool_or(writers is not null) as is_joint
          from (select *, count(*) filter (where starts) over (order by commit desc) as part
                  from (select *, (save = lag(save) over w
                                   or kind = 'append' and lag(kind) over w = 'append' and lease = lag(lease) over w)
                                  is not true as starts
                          from recent_changes(c, theirs) window w as (order by commit desc)) marked) numbered
         group by part order by part
    loop
        changes := changes + r.changes;
        author := case when r.agent <> c.agent or r.is_joint then 'other' when r.lease = c.lease then 'run'
                       when r.commit <= began then 'earlier' else 'concurrent' end;
        is_whole := is_whole and cardinality(revisions) < 16;
        continue when not is_whole and (author = 'other' or r.is_append or writes = 3);
        v := version_born(c, r.inode, r.commit);
        if may_read_version(c, v) is not true then
            is_whole := false;
            continue;
        end if;
        if is_whole then
            revisions := revisions || json_build_array(stat_json(v), author, r.is_append);
            is_shared := is_shared or author in ('other', 'concurrent');
            if cardinality(revisions) <= 2 or is_shared and prefetch_cost(v) <= credit then
                wanted := wanted || v;
                credit := credit - coalesce(prefetch_cost(v), 0);
            end if;
        end if;
        if author <> 'other' and not r.is_append and writes < 3 then
            writes := writes + 1;
            wanted := case writes when 1 then wanted || v else wanted end;
            bases := bases || json_build_array(stat_json(v), case author when 'earlier' then 3 else 1 end, true, (
                select b64(submitted) from conflict
                 where workspace = c.workspace and save = r.save and commit = r.commit limit 1));
        end if;
    end loop;
    for r in
        select m.inode, m.version, m.attention, row_number() over (order by m.version desc) as place
          from (select * from merge_base where folder = _folder and name = _name and workspace = c.workspace and agent = c.agent
                union
                select * from merge_base where document = theirs.document and workspace = c.workspace and agent = c.agent) m
         where m.version <= theirs.born and (m.branch = frozen_branch(c) or m.branch = 0 and m.version <= c.fork_point)
           -- A concurrent run that reads its own edit shows it to nobody else.
           and not exists (select from commit where workspace = c.workspace and number = m.version and number > began
                                                and lease + 0 = m.lease and lease <> c.lease)
         order by m.version desc limit 8
    loop
        v := version_born(c, r.inode, r.version);
        continue when may_read_version(c, v) is not true;
        bases := bases || json_build_array(stat_json(v), r.attention, false, null);
        wanted := case when r.place <= 2 then wanted || v else wanted end;
    end loop;
    return json_build_array(
        b64(path),
        coalesce((select policy from conflict_rule
                   where workspace = c.workspace and matches(glob, path, subject_of(path, false))
                   order by id desc limit 1), 'merge'),
        is_quiet(path), revisions, is_whole and changes < 200, bases,
        array(select distinct on (w.content, w.written) json_build_array(stat_json(w), extents_json(c, w, 0, w.size))
                from unnest(wanted) w where prefetch_cost(w) is not null and not is_withheld_by_git(c, w)));
end $$;

create function api_save_context(_secret bytea, _folder bigint, _name bytea, _inode bigint, _version bigint)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return save_context(c, _folder, _name, readable_version(c, _inode, _version));
end $$;

-- As `api_lookup`, for a name that is probably about to be saved over. `_inode` and `_version` are what the caller has
-- removed from it, if anything. The reply is [stat or null, the version to be replaced or null, the context for that].
create function api_lookup_for_save(_secret bytea, _cursor bigint, _view integer, _folder bigint, _name bytea,
                                    _inode bigint, _version bigint) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    reply json := api_lookup(_secret, _cursor, _view, _folder, _name);
    theirs version := case when reply ->> 1 is null then version_born(c, _inode, _version) else child(c, _folder, _name) end;
begin
    if (is_file(theirs.mode) and may_read_version(c, theirs)
        and in_view(c, folder_path(c, _folder, c.head), true)) is not true then
        return json_build_array(reply -> 0, json_build_array(reply -> 1, null, null));
    end if;
    return json_build_array(reply -> 0, json_build_array(reply -> 1, theirs.born, save_context(c, _folder, _name, theirs)));
end $$;
