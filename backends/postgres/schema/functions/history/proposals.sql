-- Proposals: an agent's own overlay on the live tree. This decides which ops go there, and into which request.

create function proposes_inode(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return v.branch <> 0 or v.inode = 1 and access_at(c, '', true) = level_propose()
        or exists (select from names_of(c, v, c.head) n
                    where access_at(c, n.path, is_folder(v.mode)) = level_propose() or must_propose(c, n.path));
end $$;

create function proposes_name(c caller, _parent bigint, _name bytea, _is_folder boolean) returns boolean
language plpgsql stable as $$
declare
    path bytea := folder_path(c, _parent, c.head) || '/'::bytea || _name;
    access integer := access_at(c, path, _is_folder);
begin
    return coalesce(
        access = level_propose() or must_propose(c, path) or (claim_on(c, _parent, _name)).inode is not null
        or not exists (select from newest_version(on_main(c), _parent) where died is null)
        or in_overlay(c, (child(on_main(c), _parent, _name)).inode)
        or _is_folder and access < level_append() and not may_add_beneath(on_main(c), path), false);
end $$;

-- An agent's reads take a shorter way while it has no proposals, so it is given the layer only when it needs it.
create function start_proposing(c caller, a agent) returns integer language plpgsql as $$
begin
    a.proposals := coalesce(
        (select id from branch where workspace = c.workspace and kind = 'proposals' and agent = a.id),
        (add_branch(c, a.id, a.name, 'proposals', null, gen_random_uuid())).id);
    update agent set proposals = a.proposals where workspace = c.workspace and id = a.id;
    return a.proposals;
end $$;

-- An agent that may write a file and moves it onto a path that it may only propose has given it up on main.
create function take_from_main(c caller, _op jsonb, _parent bigint, v version) returns void
language plpgsql as $$
declare
    main caller := on_main(c);
begin
    if is_folder(v.mode) or v.nlink > 1 or _op ->> 'how' = 'exchange' then
        return;
    end if;
    perform copy_up(c, v);
    update drafted set base = null where workspace = c.workspace and branch = c.branch and inode = v.inode;
    main.op_number := c.op_number - 1;
    perform op_remove(main, _op || '{"folder": false}', _parent);
end $$;

-- A change to what a waiting request holds revises that request. Any other gathers in the run's open one.
create function route_op(c caller, _op jsonb, _parent bigint, _new_parent bigint, _inode bigint) returns caller
language plpgsql as $$
declare
    name bytea := bytes_of(_op, 'name');
    new_name bytea := bytes_of(_op, 'new_name');
    v version;
    folder boolean;
    source_proposed boolean;
    request integer;
begin
    if _op ->> 'do' = 'stage' then
        return c;
    elsif _inode is not null then
        select * into v from newest_version(c, _inode);
    elsif _parent is not null then
        v := child(c, _parent, name);
    end if;
    folder := coalesce(is_folder(v.mode), is_folder((_op ->> 'mode')::integer), false);
    source_proposed := v.inode is not null and proposes_inode(c, v)
                    or _parent is not null and proposes_name(c, _parent, name, folder);
    if not (source_proposed or _new_parent is not null and proposes_name(c, _new_parent, new_name, folder)) then
        if folder and _op ->> 'do' = 'remove' and can_see(c, v) then
            perform require_empty(c, v, visible_path(c, v));
        end if;
        return on_main(c);
    end if;
    c.request := coalesce(
        (claim_on(c, _new_parent, new_name)).request, (claim_on(c, _parent, name)).request,
        (select d.request from drafted d where workspace = c.workspace and branch = c.branch and inode = v.inode),
        gathering_request(c), add_request(c, c.branch, false));
    if not source_proposed and can_see(c, v) then
        perform take_from_main(c, _op, _parent, v);
    end if;
    return c;
end $$;

-- After an op in any branch: who wrote the inodes that it changed, and for which request.
create function note_overlay_writers(c caller) returns void language plpgsql as $$
declare
    touched bigint;
begin
    for touched in select distinct i from change ch, unnest(array[ch.inode, ch.replaced]) i
                    where ch.workspace = c.workspace and ch.commit = c.head and ch.step = c.op_number and i > 0
    loop
        if c.request is not null then
            update request set revision = revision + 1, written = c.head, state = 'open'
             where workspace = c.workspace and written <> c.head and id = any(array[c.request, (
                select d.request from drafted d where workspace = c.workspace and branch = c.branch and inode = touched)]);
        end if;
        insert into drafted as d values (c.workspace, c.branch, touched, null, c.request, array[c.agent])
        on conflict (workspace, branch, inode) do update
            set request = c.request, writers = array_remove(d.writers, c.agent) || c.agent
          where d.request is distinct from c.request or c.agent <> all(d.writers);
    end loop;
end $$;
