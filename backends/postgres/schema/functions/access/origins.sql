-- Where a file came from, when it reaches its place by no rename on main: it was copied for a move, or was made and
-- moved in a branch, or was removed and has come back elsewhere. Hide rules follow these as they follow a rename.

-- The paths that a document would have had on main at a commit, if no branch had moved it or a folder above it. One that
-- main has had has its last path there. A folder is older than what is made in it, so the recursion ends.
create function origins_of(c caller, _document bigint, _commit bigint, _with_renames boolean default true)
returns setof bytea language plpgsql stable as $$
begin
    if _document = 1 then
        return next '';
        return;
    end if;
    return query select folder_path(on_main(c), parent, _commit) || '/'::bytea || name_in(path)
                   from last_change_on_main(c, _document, _commit);
    if not found then
        return query
            select path from copy_origin where document = _document and workspace = c.workspace
            union
            select above || '/'::bytea || name_in(given.path)
              from (select parent, path from change
                     where document = _document and workspace = c.workspace and branch <> 0 and kind in ('create', 'rename')
                     order by commit, step limit case when not _with_renames then 1 end) given,
                   lateral (select document from version where workspace = c.workspace and branch = 0 and inode = given.parent
                            union all
                            select document from version where inode = given.parent and workspace = c.workspace and branch <> 0
                            limit 1) folder,
                   origins_of(c, folder.document, _commit, false) above;
    end if;
end $$;

-- Whether a document that main has never had comes from a path that an anchored rule hides from the caller.
create function has_hidden_origin(c caller, _document bigint) returns boolean language plpgsql stable as $$
declare
    hides glob[] := array(select glob from unnest(c.rules) where is_anchored_hide(access, glob));
    folder boolean;
begin
    if cardinality(hides) = 0 then
        return false;
    end if;
    select is_folder into folder from change where document = _document and workspace = c.workspace limit 1;
    return exists (select from origins_of(c, _document, c.head) path, unnest(hides) g
                    where matches(g, path, subject_of(path, folder)) and not in_view(c, path, folder));
end $$;

-- What this commit has made on main, from its origins. What has only gone along with its folder is left out.
create function arrivals_in_commit(c caller) returns path_move[] language sql stable
    return array(
        select distinct row(origin, made.path, made.is_folder, not made.is_folder and history.saves = 1)::path_move
          from change made,
               lateral (select count(distinct k.save) as saves, bool_or(ch.branch = 0 or ch.kind = 'rename') as may_have_moved
                          from change ch join commit k on k.workspace = ch.workspace and k.number = ch.commit
                         where ch.document = made.document and ch.workspace = (c).workspace and ch.commit < (c).head
                           and ch.kind in ('create', 'rename', 'remove')) history,
               lateral (select origins_of(c, made.document, (c).head - 1) as origin
                         where history.may_have_moved
                            or exists (select from copy_origin where document = made.document and workspace = (c).workspace)) origins
         where made.workspace = (c).workspace and made.commit = (c).head and made.branch = 0 and made.kind = 'create'
           and origin <> made.path);

create function note_announced_moves(c caller) returns void language sql as $$
    update workspace set has_announced_moves = exists (select from announced_move where workspace = c.workspace)
     where id = c.workspace
$$;

-- Says that the caller is about to move something by copying it. Each path is given from a folder. `_is_folder` is
-- for what is in a source, where only the client can look.
create function api_announce_move(_secret bytea, _old_folder bigint, _old bytea, _new_folder bigint, _new bytea,
                                  _is_folder boolean default null) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    tree integer := frozen_branch(c);
    m path_move := row(visible_folder_path(c, _old_folder) || '/'::bytea || _old,
                       visible_folder_path(c, _new_folder) || '/'::bytea || _new, null, false);
    original version := resolve(c, m.old_path);
    target version := resolve(c, m.new_path);
begin
    m.is_folder := coalesce(is_folder(original.mode), _is_folder);
    if (case when original.inode is null then is_in_source(c, m.old_path) and in_view(c, m.old_path, m.is_folder)
             else can_see_at(c, original, m.old_path) end and m.is_folder is not null) is not true then
        perform missing();
    end if;
    -- An object shows as soon as it is in its bucket, so the rule cannot wait for a commit.
    if is_in_source(c, m.new_path) then
        perform require_unpaused(c), keep_moved_hidden(c, array[m])
          where not c.frozen and (access_at(c, m.new_path, m.is_folder) in (level_append(), level_write())
                                  or m.is_folder and may_add_beneath(c, m.new_path));
        return;
    end if;
    -- The copy would be a proposed edit of files that others see, and so have no origin of its own.
    if target.inode is not null and can_see_at(c, target, m.new_path) and not c.frozen
       and level_propose() in (select level_of(part)
                                 from unnest(access_signature(c, m.new_path) || access_at(c, m.new_path, m.is_folder)::text) part)
       and exists (select from agent a, hides_to_add(rules_to_follow(a), a.rules, array[m])
                    where a.workspace = c.workspace and a.removed is null) then
        perform fail('EPERM', format('%s: not moved over %s, since that proposal could show others what is hidden from '
                                     'them. Move it to a new name.', shown(m.old_path), shown(m.new_path)), m.old_path);
    end if;
    delete from announced_move
     where workspace = c.workspace and (announced < now() - interval '1 day'
                                        or (agent, branch, old_path, new_path) = (c.agent, tree, m.old_path, m.new_path));
    insert into announced_move values (c.workspace, c.agent, tree, m.old_path, m.new_path, m.is_folder);
    perform note_announced_moves(c);
end $$;

-- Ends the announced moves whose copy this commit has begun. It answers those on main, and notes the others' origins.
create function begin_announced_moves(c caller) returns path_move[] language plpgsql as $$
declare
    moves path_move[];
    any_begun boolean;
begin
    with begun as (
        delete from announced_move m using change ch
         where m.workspace = c.workspace and m.agent = c.agent and m.branch = frozen_branch(c)
           and ch.workspace = c.workspace and ch.commit = c.head and ch.kind <> 'remove'
           and (ch.path = m.new_path or ch.branch = 0 and is_within(ch.path, m.new_path))
        returning row(m.old_path, m.new_path, m.is_folder, false)::path_move as move, ch.branch, ch.document),
    noted as (
        insert into copy_origin select c.workspace, document, (move).old_path from begun where branch <> 0)
    select array_agg(move) filter (where branch = 0), count(*) > 0 into moves, any_begun from begun;
    perform note_announced_moves(c) where any_begun;
    return moves;
end $$;

-- Ends a commit that may have moved something. The first two flags are the workspace's, read with its lock.
create function follow_commit_moves(c caller, _has_hides boolean, _has_announced boolean, _has_renamed boolean,
                                    _is_change_set boolean) returns void language plpgsql as $$
declare
    copied path_move[] := case when _has_announced then begin_announced_moves(c) end;
begin
    if _has_hides and not c.frozen and (_has_renamed or copied is not null or _is_change_set) then
        perform keep_moved_hidden(c, moves_in_commit(on_main(c)) || copied
                                     || case when _is_change_set then arrivals_in_commit(on_main(c)) end);
    end if;
end $$;
