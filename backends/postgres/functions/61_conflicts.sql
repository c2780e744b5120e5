-- What a stale save does at each path, and the records that stale saves leave.

create function glob_in(_item jsonb) returns glob language sql stable
    return row(bytes_of(_item, 'source'), bytes_of(_item, 'needle'), _item ->> 'pattern',
               array(select jsonb_array_elements_text(_item -> 'stems')))::glob;

create function api_set_conflict_rule(_secret bytea, _glob jsonb, _policy text) returns json
language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'set what a stale save does');
begin
    delete from conflict_rule where workspace = c.workspace and (glob).source = bytes_of(_glob, 'source');
    insert into conflict_rule (workspace, glob, policy) values (c.workspace, glob_in(_glob), _policy);
    return 'null';
end $$;

create function api_conflict_rules(_secret bytea) returns json language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'list what stale saves do');
begin
    return (select coalesce(json_agg(json_build_array(b64((glob).source), policy) order by id), '[]')
              from conflict_rule where workspace = c.workspace);
end $$;

-- [path, policy, whether the path is quiet]
create function api_conflict_policy(_secret bytea, _folder bigint, _name bytea) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    path bytea := visible_folder_path(c, _folder) || '/'::bytea || _name;
begin
    return json_build_array(b64(path), coalesce((
        select policy from conflict_rule
         where workspace = c.workspace and matches(glob, path, subject_of(path, false))
         order by id desc limit 1), 'merge'), is_quiet(path));
end $$;

create function document_path(c caller, _document bigint) returns bytea language sql stable
    return (select visible_path(c, v)
              from (select inode from change where document = _document and workspace = (c).workspace
                     order by commit desc, step desc, part limit 1) last, newest_version(c, last.inode) v);

-- Who wrote what a stale save had not seen. After a merge, the bytes that it finds are its own lease's.
create function other_author(c caller, theirs version, _lease bigint) returns text language sql stable
    return (select name from agent where workspace = (c).workspace and id = coalesce(
        (select agent from commit
          where workspace = (c).workspace and number = (theirs).written and lease <> _lease),
        (select k.agent from change ch join commit k on k.workspace = ch.workspace and k.number = ch.commit
          where ch.document = (theirs).document and ch.workspace = (c).workspace and ch.commit <= (theirs).born
            and ch.kind <> 'set' and k.lease <> _lease
          order by ch.commit desc limit 1),
        (select agent from lease where workspace = (c).workspace and id = _lease)));

-- Newest first: one by `_id`; else the open ones, or with `_all` the last 1,000 of any outcome.
create function api_conflicts(_secret bytea, _id bigint, _all boolean) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(item), '[]') from (
        select json_build_array(
                   f.save, f.commit, b64(p.path), f.outcome, f.reason, f.resolved is not null, k.time,
                   (select name from agent where workspace = c.workspace and id = k.agent),
                   other_author(c, theirs, k.lease),
                   stat_json(ours), stat_json(theirs), case when _id is not null then b64(f.submitted) end) as item
          from conflict f
          join commit k on k.workspace = f.workspace and k.number = f.commit,
               version_at(c, f.inode, f.commit) ours,
               version_at(c, f.their_inode, f.their_version) theirs,
               lateral (select document_path(c, ours.document) as path offset 0) p
         where f.workspace = c.workspace and can_see(c, ours) and can_see(c, theirs) and p.path is not null
           and coalesce(f.save = _id, _all or f.outcome = 'conflict' and f.resolved is null
                                              and not ours.quiet and not is_quiet(p.path))
         order by f.save desc limit 1000) page);
end $$;

create function api_resolve_conflict(_secret bytea, _id bigint) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    path bytea := decode(api_conflicts(_secret, _id, true) -> 0 ->> 2, 'base64');
begin
    if path is null then
        perform fail('ENOENT', format('There is no conflict %s.', _id));
    end if;
    perform require_access(c, path, false, 4);
    update conflict set resolved = coalesce(resolved, now()) where workspace = c.workspace and save = _id;
    return 'null';
end $$;
