-- Retention, gc and purge. A version is first marked as forgotten, under the workspace's lock. New versions
-- take bytes only from ones that are not, so what no such version needs can then go without the lock.

-- With null seconds, versions under the glob are kept for ever.
create function api_set_retention(_secret bytea, _glob jsonb, _seconds double precision) returns void
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'set how long versions are kept');
begin
    delete from retention_rule where workspace = c.workspace and (glob).source = bytes_of(_glob, 'source');
    insert into retention_rule (workspace, glob, seconds) values (c.workspace, glob_in(_glob), _seconds);
    perform audit(c, 'setting', format('retention %s %s', shown(bytes_of(_glob, 'source')), coalesce(_seconds || 's', 'forever')));
end $$;

create function api_retention(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'list how long versions are kept');
begin
    return (select coalesce(json_agg(json_build_array(b64((glob).source), seconds) order by id), '[]')
              from retention_rule where workspace = c.workspace);
end $$;

create function latest_path(c caller, _document bigint) returns bytea language sql stable
    return (select coalesce(folder_path(c, parent, (c).head) || '/'::bytea || name_in(path), path) from change
             where document = _document and workspace = (c).workspace
             order by branch = 0 desc, commit desc, step desc limit 1);

create function retention_path(c caller, x request_change) returns bytea language sql stable
    return case when (x).source is null then latest_path(c, (x).document) else (select p from paths_of(x) p limit 1) end;

create function retention_at(c caller, _path bytea) returns interval language plpgsql stable as $$
begin
    return (select make_interval(secs => seconds) from retention_rule
             where workspace = c.workspace and matches(glob, _path, subject_of(_path, false)) order by id desc limit 1);
end $$;

-- A mount that was cut off may come back with its files open.
create function lasting_leases(c caller) returns setof lease language sql stable as $$
    select * from lease where workspace = c.workspace and ended is null and expires > now() - interval '1 day'
$$;

-- What was rejected or withdrawn is kept for its retention, counted from the last such decision, once no part of
-- its request waits.
create function has_lapsed(c caller, x request_change) returns boolean language sql stable
    return case when (x).outcome in ('rejected', 'withdrawn')
                 and not (select is_pending(r) from request r where workspace = (c).workspace and id = (x).request) then coalesce(
        (select max(time) from request_note
          where workspace = (c).workspace and request = (x).request and starts_with(kind, (x).outcome))
        + retention_at(c, retention_path(c, x)) < now(), false) else false end;

create function is_in_use(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return exists (select from lasting_leases(c) l, jsonb_array_elements(l.open_files) file
                    where (file ->> 0)::bigint = v.inode and coalesce(v.died, the_present()) > (file ->> 1)::bigint)
        or exists (select from request_change x
                    where after_inode = v.inode and after_born = v.born and workspace = c.workspace and not has_lapsed(c, x));
end $$;

-- Marks what is due among the versions after `_from`, a [branch, inode, born], for a short while.
-- Answers [how many, the next `_from`].
create function api_forget_expired(_secret bytea, _from jsonb) returns json language plpgsql as $$
declare
    c caller := on_main(authenticate_owner(_secret, 'collect garbage'));
    deadline timestamptz := clock_timestamp() + interval '100 ms';
    has_rules boolean := exists (select from retention_rule where workspace = c.workspace and seconds is not null);
    -- A file that a mount has opened since its last heartbeat was alive then, or later.
    horizon bigint := (select min(coalesce(l.horizon, l.since)) from lasting_leases(c) l
                        where l.expires > clock_timestamp() and l.id <> c.lease);
    snapshots bigint[] := array(
        select commit from tag where workspace = c.workspace
        union select forked_at from branch where workspace = c.workspace and removed is null
        union select snapshot from lasting_leases(c));
    bases jsonb := (
        select coalesce(jsonb_object_agg(inode || '@' || born, true), '{}')
          from (select v.inode, v.born from drafted d, version_at(c, d.inode, d.base) v
                 where d.workspace = c.workspace and d.request is not null and d.base is not null
                union all
                select inode, born from removed_branch_bases(c)
                union all
                select before_inode, before_born from request_change x
                 where workspace = c.workspace and before_inode is not null and not has_lapsed(c, x)
                union all
                select side.* from conflict f, lateral (values (f.inode, f.commit), (f.their_inode, f.their_version)) side
                 where f.workspace = c.workspace and f.outcome = 'conflict' and f.resolved is null) needed);
    v version;
    of_document bigint;
    kept interval;
    marked integer := 0;
    looked integer := 0;
begin
    for v in select * from version
              where workspace = c.workspace
                and (branch, inode, born) > ((_from ->> 0)::integer, (_from ->> 1)::bigint, (_from ->> 2)::bigint)
                and branch <= case when has_rules then 2147483647 else -1 end
              order by branch, inode, born
    loop
        if v.size > 0 and is_file(v.mode) and not v.forgotten and (v.died is not null or v.branch = -1)
           and coalesce(v.died, v.born) <= coalesce(horizon, c.head) and not bases ? (v.inode || '@' || v.born)
        then
            if v.branch <> -1 and v.document is distinct from of_document then
                of_document := v.document;
                kept := retention_at(c, latest_path(c, v.document));
            end if;
            if (v.branch = -1 or (select time + kept < now() from commit where workspace = c.workspace and number = v.died)
                                 and (v.branch > 0 or not exists (select from unnest(snapshots) n where n >= v.born and n < v.died)))
               and not is_in_use(c, v)
            then
                update version set forgotten = true
                 where workspace = c.workspace and branch = v.branch and inode = v.inode and born = v.born;
                update conflict set submitted = null
                 where workspace = c.workspace and save = v.save and inode = v.inode and commit = v.born;
                marked := marked + 1;
            end if;
        end if;
        looked := looked + 1;
        if looked >= 100 and clock_timestamp() > deadline then
            return json_build_array(marked, json_build_array(v.branch, v.inode, v.born));
        end if;
    end loop;
    return json_build_array(marked, null);
end $$;

-- Forgets the expired records of sources' rows, removes the transactions whose process has died, and lets go of the
-- removed branches that have expired. Answers how many such transactions there were.
create function api_end_abandoned(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'collect garbage');
    abandoned integer;
begin
    perform audit(c, 'gc', null);
    update outside_change o set before = substring(before for 0), after = substring(after for 0), kept_blocks = null, kept_tail = null
     where workspace = c.workspace and branch = 0 and (before <> '' or after <> '')
       and (select time from commit where workspace = c.workspace and number = o.commit) + retention_at(c, path) < now();
    update request_change x set before_text = substring(before_text for 0), after_text = substring(after_text for 0)
     where workspace = c.workspace and (before_text <> '' or after_text <> '') and has_lapsed(c, x);
    select count(remove_branch(c, b)) into abandoned from branch b
     where workspace = c.workspace and removed is null and removal_time(b) is not null;
    perform expire_removed_branches(on_main(c));
    perform drop_useless_merge_bases(c), drop_useless_source_bases(c);
    return to_json(abandoned);
end $$;

-- Every document that has been at or under a path, in any branch.
create function documents_ever_at(c caller, _path bytea) returns setof bigint language sql stable as $$
    with recursive inside (inode) as (
        select ch.inode from unnest(former_paths_of(c, _path)) a, change ch
         where substring(ch.path for 512) between substring(a.path for 512) and substring(a.path || '0'::bytea for 512)
           and ch.workspace = c.workspace and is_within(ch.path, a.path)
           and (a.path = _path or ch.commit between a.after and a.until)
        union
        select below.inode from inside i,
               lateral (select inode from entry where parent = i.inode and workspace = c.workspace and died is null
                        union all
                        select inode from entry where parent = i.inode and workspace = c.workspace and died is not null) below),
    inodes as (select inode from inside union select (resolve(c, _path)).inode)
    select distinct v.document from inodes i,
           lateral (select document from version where workspace = c.workspace and branch = 0 and inode = i.inode
                    union all
                    select document from version where inode = i.inode and workspace = c.workspace and branch <> 0) v
$$;

-- Forgets every version of what has been at a path, and of any removed file with the same content. A file that
-- main still has is spared from the time that it left the path. `_copies` are more documents to forget.
-- Answers [versions, the paths of those spared].
create function api_purge(_secret bytea, _path bytea, _dry_run boolean, _copies jsonb default '[]') returns json
language plpgsql as $$
declare
    c caller := on_main(authenticate_owner(_secret, 'purge'));
    copies bigint[] := array(select jsonb_array_elements_text(_copies)::bigint);
    documents bigint[] := array(select documents_ever_at(c, _path)) || copies;
    contents bigint[];
    doomed version[];
    spared bytea[];
    kept bigint[] := array(select id from outside_change o
                            where workspace = c.workspace and kept_tail is not null and keeps_part_of(o, _path)
                           union select changes_leading_to(c, _path));
    versions integer;
begin
    contents := array(select distinct content from version
                       where workspace = c.workspace and document in (select unnest(documents)) and size > 0);
    with related as (
        select v, case when holder.died is null and not (_dry_run and v.document = any(copies))
                       then visible_path(c, holder) end as lives_at
          from version v, current_version(c, v.document) holder
         where v.workspace = c.workspace and not is_folder(v.mode) and not v.forgotten
           and (v.document in (select unnest(documents)) or v.content in (select unnest(contents))))
    select array_agg(v) filter (where lives_at is null or _dry_run and is_within(lives_at, _path)
                                   or ((v).died is not null or (v).branch <> 0) and exists (
               select from change where document = (v).document and workspace = c.workspace and commit = (v).born
                                    and (is_within(path, _path) or is_within(lives_at, _path) or aside))),
           array_agg(distinct lives_at) filter (where not (_dry_run and is_within(lives_at, _path)) and lives_at is not null)
      into doomed, spared from related;
    versions := coalesce(cardinality(doomed), 0) + cardinality(kept);
    if not _dry_run then
        update outside_change set kept_blocks = null, kept_tail = null
         where workspace = c.workspace and kept_tail is not null and id = any(kept);
        update outside_change set before = substring(before for 0), after = substring(after for 0)
         where workspace = c.workspace and is_within(path, _path);
        update request_change x set before_text = substring(before_text for 0), after_text = substring(after_text for 0)
         where workspace = c.workspace and source is not null and exists (select from paths_of(x) p where is_within(p, _path));
        update version v
           set forgotten = true, borrowed = true, xattrs = null, size = 0,
               target = case when v.target is not null then 'purged'::bytea end
          from unnest(doomed) d
         where v.workspace = c.workspace and v.branch = d.branch and v.inode = d.inode and v.born = d.born;
        delete from conflict where workspace = c.workspace
           and (inode in (select inode from unnest(doomed)) or their_inode in (select inode from unnest(doomed)));
        delete from merge_base where workspace = c.workspace and document in (select document from unnest(doomed));
        perform purge_source_bases(c, _path);
        -- Every mount drops what it has cached.
        update agent set view_number = view_number + 1, view_since = c.head where workspace = c.workspace;
        perform pg_notify(c.channel, 'leases'), audit(c, 'purge', versions || ' versions', _path);
    end if;
    return json_build_array(versions, array(select b64(path) from unnest(spared) path));
end $$;

-- Removes the extents that no version needs, and answers how many bytes their rows held.
create function api_sweep_extents(_secret bytea) returns json language plpgsql set enable_nestloop = off as $$
declare
    c caller := require_owner(authenticate(_secret), 'collect garbage');
    freed bigint;
begin
    with needed as materialized (
        select content, range_agg(int8range(written, written, '[]')) as commits
          from version where workspace = c.workspace and not forgotten and size > 0 group by content
    ), unneeded as (
        select x.ctid from extent x left join needed n on n.content = x.content
         where x.workspace = c.workspace and (n.commits && int8range(x.born, x.died)) is not true
    ), gone as (
        delete from extent where ctid = any(array(select ctid from unneeded))
        returning case when block is null then length end as inline)
    select coalesce(sum(inline), 0) into freed from gone;
    return to_json(freed);
end $$;

-- Dooms the blocks that no extent or change to a source names and no write buffer can be about to, and answers all that are doomed.
-- While a backup may still need them, it answers null.
create function api_doom_blocks(_secret bytea) returns json language plpgsql as $$
declare
    c caller := require_owner(authenticate(_secret), 'collect garbage');
begin
    if is_backup_under_way() then
        return 'null';
    end if;
    -- `used` is read again if a commit has just changed the row, and must then still be what was seen.
    update block b set doomed = true
      from (select id, used from block where workspace = c.workspace and not doomed
               and (used or lease not in (select id from lease where workspace = c.workspace and ended is null
                                                                 and expires > clock_timestamp() - interval '1 hour'))
            except
            select block, true from extent where workspace = c.workspace and block is not null
            except
            select unnest(kept_blocks), true from outside_change where workspace = c.workspace and kept_tail is not null) unnamed
     where b.workspace = c.workspace and b.id = unnamed.id and b.used = unnamed.used;
    return (select coalesce(json_agg(json_build_array(id, size, checksum)), '[]')
              from block where workspace = c.workspace and doomed);
end $$;

create function api_drop_blocks(_secret bytea, _ids jsonb) returns void language plpgsql as $$
declare
    c caller := require_owner(authenticate(_secret), 'collect garbage');
begin
    delete from block where workspace = c.workspace and doomed
                        and id = any(array(select jsonb_array_elements_text(_ids)::uuid));
end $$;
