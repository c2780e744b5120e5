-- Branches and transactions: making, comparing and merging them.

create function branch_json(c caller, b branch) returns json language sql stable
    return json_build_array((b).id, (b).name, agent_name(c, (b).agent), (b).forked_at, (b).head, (b).created,
                            (b).refusal);

create function open_branch(c caller, _id integer) returns branch language plpgsql stable as $$
declare
    b branch;
begin
    select * into b from branch where workspace = c.workspace and id = _id;
    if may_enter(c, b) is not true then
        perform fail('ENOENT', 'There is no such branch. See mountctl branch list or .vfs/branches.');
    end if;
    return b;
end $$;

create function add_branch(c caller, _agent integer, _name text, _kind text, _forked_at bigint, _key uuid)
returns branch language sql as $$
    insert into branch (workspace, id, name, kind, forked_at, agent, lease, key, guests)
    select c.workspace, max(id) + 1, _name, _kind, _forked_at, _agent, c.lease, _key,
           case when not c.is_owner then '{}'::integer[] end
      from branch where workspace = c.workspace
    on conflict do nothing
    returning *
$$;

-- With no name, a transaction: it is its lease's alone, and ends with it. The owner's branch is for every
-- agent, unless it is `_private`.
create function api_add_branch(_secret bytea, _key uuid, _name text, _at bigint, _private boolean default false)
returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    title text := coalesce(_name, '(transaction-' || _key || ')');
    b branch;
begin
    perform require_unpaused(c), require_commit(c, _at);
    if _name is not null then
        perform require_label(_name);
    end if;
    select * into b from branch where workspace = c.workspace and name = title and removed is null and key = _key;
    if not found then
        b := add_branch(c, c.agent, title, case when _name is null then 'transaction' else 'branch' end,
                        coalesce(_at, c.head), _key);
    end if;
    if b.id is null then
        perform fail('EEXIST', format('There is already a branch named %s. Choose another name.', _name));
    elsif _private then
        update branch set guests = '{}' where workspace = c.workspace and id = b.id;
    end if;
    return branch_json(c, b);
end $$;

-- All that the caller may use, or the one with a name. With `_join`, a lease that the owner or the
-- database's own login opened lets its agent into that branch.
create function api_branches(_secret bytea, _name text, _join boolean) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
begin
    if _join and not exists (
        select from lease l, token t, workspace w
         where l.workspace = c.workspace and l.id = c.lease and t.workspace = l.workspace and t.id = l.token
           and w.id = l.workspace and t.agent <> w.owner
    ) then
        update branch b set guests = guests || c.agent
         where workspace = c.workspace and name = _name and removed is null and kind = 'branch'
           and not may_enter(c, b);
    end if;
    return (select coalesce(json_agg(branch_json(c, b) order by name), '[]') from branch b
             where workspace = c.workspace and removed is null and kind <> 'proposals'
               and name = coalesce(_name, name) and may_enter(c, b));
end $$;

-- What a branch has changed; or, of proposals, what one request has, with the new folders above that.
create function differences(c caller, b branch, _request integer) returns setof request_change
language plpgsql stable as $$
declare
    layer caller := in_branch(c, b);
    main caller := on_main(c);
    own drafted[];
begin
    if _request is null then
        own := array(select d from drafted d where workspace = c.workspace and branch = b.id);
    else
        own := array(
            with recursive needed as (
                select d from drafted d where request = _request and workspace = c.workspace
                union
                select above from needed n, newest_version(layer, (n.d).inode) v, names_of(layer, v, c.head) e,
                       lateral (select above from drafted above
                                 where workspace = c.workspace and branch = b.id and inode = e.parent and base is null
                                   and not exists (select from newest_version(main, e.parent)) offset 0) one)
            select d from needed);
    end if;
    return query
        select c.workspace, _request, 0::bigint, document, before[1], before[2], before_spots, after[1], after[2],
               after_spots, array(select distinct unnest(string_to_array(writers, ',')::integer[])), null::text,
               null::integer, null::bytea, null::bytea
          from (select document,
                       max(array[inode, born]) filter (where was) as before,
                       (array_agg(spots order by inode desc) filter (where was))[1] as before_spots,
                       max(array[inode, born]) filter (where not was) as after,
                       (array_agg(spots order by inode desc) filter (where not was))[1] as after_spots,
                       string_agg(nullif(array_to_string(writers, ','), ''), ',') as writers
                  from (select document_in_branch(c, v) as document, v.inode, v.born, true as was,
                               locations_of(main, v, d.base) as spots, d.writers
                          from unnest(own) d, version_at(main, d.inode, d.base) v where d.base is not null
                        union all
                        select v.document, v.inode, v.born, false, locations_of(layer, v, c.head), d.writers
                          from unnest(own) d, newest_version(layer, d.inode) v where v.died is null) sides
                 where document <> 1
                 group by document) paired
         where before is distinct from after;
    return query select * from staged_changes(c, b.id, _request) where before_text is distinct from after_text;
end $$;

-- [document, before, after, who wrote it, whether any of it is out of the caller's sight, outcome, source,
-- whether the client must ask the source's row security before it shows the row]
create function difference_json(c caller, x request_change) returns json language plpgsql stable as $$
declare
    before json;
    after json;
begin
    if x.source is null then
        before := state_json(c, version_born(c, x.before_inode, x.before_born), x.before_spots);
        after := state_json(c, version_born(c, x.after_inode, x.after_born), x.after_spots);
    elsif c.person or may_see_rows_of(c, x.source, x.writers[1]) then
        before := text_state_json(c, x.before_spots, x.before_text, 1);
        after := text_state_json(c, x.after_spots, x.after_text, 2);
    end if;
    return json_build_array(case when before is not null or after is not null then x.document else 0 end,
                            before, after, x.writers,
                            is_partly_hidden(before, x.before_spots) or is_partly_hidden(after, x.after_spots), x.outcome,
                            case when x.source is not null then json_build_array(x.source, agent_name(c, x.writers[1])) end,
                            x.source is not null and not may_see_rows_of(c, x.source, x.writers[1]));
end $$;

-- [branch, its differences, and as such the rows that it has only read]
create function api_branch_changes(_secret bytea, _id integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    b branch := open_branch(c, _id);
begin
    return json_build_array(branch_json(c, b), (
        select coalesce(json_agg(difference_json(c, x)), '[]') from differences(c, b, null) x), (
        select coalesce(json_agg(difference_json(c, x)), '[]') from staged_changes(c, b.id, null) x
         where before_text is not distinct from after_text and before_text is not null));
end $$;

-- Takes inodes out of a branch, so that main's show again. The versions that it wrote stay, in no tree.
create function drop_overlay(c caller, _branch integer, _inodes bigint[]) returns void language plpgsql as $$
declare
    dropped bigint;
begin
    foreach dropped in array _inodes loop
        delete from drafted where workspace = c.workspace and branch = _branch and inode = dropped;
        delete from entry where workspace = c.workspace and inode = dropped and branch = _branch;
        delete from version v
         where workspace = c.workspace and branch = _branch and inode = dropped
           and not exists (select from change where document = v.document and workspace = c.workspace
                                                and commit = v.born and branch = _branch);
        update version set branch = -1 where workspace = c.workspace and branch = _branch and inode = dropped;
    end loop;
    delete from conflict where workspace = c.workspace and branch = _branch and inode = any(_inodes);
end $$;

-- Afterwards the branch is a fresh copy of main.
create function empty_branch(c caller, b branch) returns void language plpgsql as $$
begin
    perform drop_overlay(c, b.id, array(select inode from drafted where workspace = c.workspace and branch = b.id));
    delete from branch_read where workspace = c.workspace and branch = b.id;
    delete from outside_change where workspace = c.workspace and branch = b.id;
    delete from reversal where branch = b.id and workspace = c.workspace and base is not null;
    update branch set forked_at = c.head, refusal = null where workspace = c.workspace and id = b.id;
end $$;

create function require_own_branch(c caller, b branch) returns void language plpgsql stable as $$
begin
    if not c.is_owner and b.agent <> c.agent then
        perform fail('EACCES', format('Branch %s is %s''s, and only they or the owner may end it.',
                                      b.name, agent_name(c, b.agent)));
    end if;
end $$;

create function writers_of(c caller, b branch) returns integer[] language sql stable
    return array(select unnest(writers) from drafted where workspace = (c).workspace and branch = (b).id
                 union
                 select agent from outside_change
                  where workspace = (c).workspace and branch = (b).id and before is distinct from after);

-- A branch is merged or submitted by someone who has a part in it, and can see all of it.
create function require_standing(c caller, b branch) returns void language plpgsql stable as $$
begin
    if not c.is_owner and b.agent <> c.agent and c.agent <> all(writers_of(c, b)) then
        perform fail('EACCES', format('%s has written nothing in branch %s. Leave it to those who have, or to %s.',
                                      c.name, b.name, agent_name(c, b.agent)));
    elsif c.rules is not null and exists (select from differences(c, b, null) x where difference_json(c, x) ->> 4 = 'true') then
        perform fail('EACCES', format('Some changes in branch %s are out of your sight. Ask the owner to land it.', b.name));
    end if;
end $$;

create function require_undisturbed(c caller, b branch) returns void language plpgsql stable as $$
declare
    changed change;
begin
    if b.refusal is not null then
        perform fail('EACCES', 'Nothing was committed, since a write was refused: ' || b.refusal);
    end if;
    select ch.* into changed
      from (select document from branch_read where workspace = c.workspace and branch = b.id
            union
            select v.document from drafted d, version_at(c, d.inode, d.base) v
             where d.workspace = c.workspace and d.branch = b.id and d.base is not null and not is_folder(v.mode)) used,
           lateral (select * from change
                     where document = used.document and workspace = c.workspace and commit > b.forked_at
                       and commit < c.head and branch = 0 and not aside order by commit limit 1) ch
     limit 1;
    if found then
        perform fail('ESTALE', format('Nothing was committed, since %s changed meanwhile. Do the work again.',
            case when change_json(c, changed) is null then 'a file that was used'
                 else shown(decode(change_json(c, changed) ->> 1, 'base64')) end));
    end if;
end $$;

-- Whether an agent could have made a change itself, or with `_proposed` proposed it, with the view that it has now.
create function require_within_view(c caller, _writer integer, ch change, _proposed boolean) returns void
language plpgsql stable as $$
declare
    v version;
begin
    select * into v from newest_version(c, ch.inode);
    c := as_agent(c, _writer);
    c.holds_exist := false;
    if _proposed then
        c.branch := -1;
        c.frozen := true;
    else
        perform require_authority(c, ch);
    end if;
    if ch.kind = 'rename' and ch.is_folder and c.rules is not null
       and access_signature(c, ch.old_path) <> access_signature(c, ch.path) then
        perform fail('EACCES', format('%s: not moved to %s, where %s would have other rights to what is in it.',
                                      shown(ch.old_path), shown(ch.path), c.name), ch.old_path);
    elsif ch.kind = 'rename' then
        perform require_movable(c, v, ch.old_path, ch.path,
                                case when ch.replaced is null then level_append() else level_write() end);
    elsif ch.kind = 'create' and ch.is_folder and c.rules is not null and may_add_beneath(c, ch.path)
       or ch.kind = 'remove' and ch.is_folder and may_remove_own_folder(c, ch.document, ch.parent, ch.path) then
        perform require_access(c, ch.path, true, level_read());
    else
        perform require_access(c, ch.path, ch.is_folder,
                               case when ch.kind in ('create', 'append') then level_append() else level_write() end);
    end if;
end $$;

-- `_by_op` has, for each op of this commit, the agents whose work it applies. Several are each credited.
create function check_writers(c caller, _writers integer[], _by_op jsonb, _proposed boolean) returns void
language plpgsql as $$
declare
    ch change;
    own integer[];
begin
    for ch in select * from change where workspace = c.workspace and commit = c.head loop
        own := array(select writer from unnest(_writers) writer where _by_op -> (ch.step / 2) @> to_jsonb(writer));
        perform require_within_view(c, writer, ch, _proposed) from unnest(own) writer where writer <> c.agent;
        if cardinality(_writers) > 1 then
            update change set writers = own
             where workspace = c.workspace and commit = ch.commit and step = ch.step and part = ch.part;
        end if;
    end loop;
end $$;

create function require_main_alone(c caller) returns void language plpgsql stable as $$
begin
    if c.branch <> 0 then
        perform fail('EINVAL', 'A merge or an approval lands on main.');
    end if;
end $$;

-- The last op of a merge. Returns the author, if there is just one.
create function op_merge(c caller, _op jsonb) returns integer language plpgsql as $$
declare
    b branch := open_branch(c, (_op ->> 'branch')::integer);
    writers integer[] := writers_of(c, b);
begin
    perform require_main_alone(c);
    if (b.head, b.forked_at) is distinct from ((_op ->> 'head')::bigint, (_op ->> 'forked_at')::bigint) then
        perform fail('changed', 'The branch changed meanwhile. Try again.');
    end if;
    perform require_standing(c, b);
    if (_op ->> 'transaction')::boolean then
        perform require_own_branch(c, b), require_undisturbed(c, b);
        perform require_still_approved(c) where c.for_step is not null;
    end if;
    perform check_writers(c, writers, _op -> 'writers', false);
    perform carry_conflicts(c, b.id), carry_reversals(c, b, b.head, null), empty_branch(c, b);
    if (_op ->> 'transaction')::boolean then
        perform remove_branch(c, b);
    end if;
    return case when cardinality(writers) = 1 then writers[1] end;
end $$;
