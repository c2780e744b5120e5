-- Change requests: what each holds, who may see it, and the decisions on it.

create function is_pending(r request) returns boolean language sql immutable
    return (r).state in ('open', 'changes requested');

create function add_request(c caller, _branch integer, _submitted boolean) returns integer language plpgsql as $$
declare
    number integer := (select coalesce(max(id), 0) + 1 from request where workspace = c.workspace);
begin
    insert into request (workspace, id, agent, lease, branch, state, revision, written, submitted)
    values (c.workspace, number, c.agent, c.lease, _branch, 'open', 0, 0, _submitted);
    perform note_request_event(c.workspace, number, 'opened');
    return number;
end $$;

create function gathering_request(c caller) returns integer language sql stable
    return (select id from request r
             where lease = (c).lease and not submitted and workspace = (c).workspace and is_pending(r));

-- An editor's swap and backup files are no part of what is reviewed.
create function pending_changes(c caller, r request) returns setof request_change language plpgsql stable as $$
declare
    b branch;
begin
    select * into b from branch where workspace = c.workspace and id = r.branch;
    if b.kind <> 'proposals' then
        return query select * from request_change
                      where workspace = c.workspace and request = r.id and outcome is null;
    elsif is_pending(r) then
        return query select * from differences(c, b, r.id) x where not is_editors_own(x);
    end if;
end $$;

create function paths_of(x request_change) returns setof bytea language sql immutable as $$
    select decode(spot ->> 1, 'base64')
      from jsonb_array_elements(coalesce(x.before_spots, '[]') || coalesce(x.after_spots, '[]')) spot
$$;

create function is_of_folder(c caller, x request_change) returns boolean language sql stable
    return is_folder((version_born(c, coalesce((x).after_inode, (x).before_inode),
                                   coalesce((x).after_born, (x).before_born))).mode) is true;

create function is_editors_own(x request_change) returns boolean language sql stable
    return (x).before_inode is null and not exists (select from paths_of(x) path where not is_editor_file(path));

-- A request is for its author, and for each person who can see a part of it. Null for anyone else.
-- [id, agent, state, revision, message, made, submitted, branch, run, the revision last shown, changes, notes, approver,
-- its branch's fork point, the files that a question is about, whether its author may decide]
create function request_json(c caller, r request) returns json language plpgsql stable as $$
declare
    changes json;
    any_visible boolean;
begin
    if not (r.agent = c.agent or c.person or c.is_owner) or is_withheld(c, r.lease) or r.step is not null and not (
        c.agent is not distinct from r.approver or coalesce((select may_see_result(c, s) from step s where id = r.step), c.rules is null)
    ) then
        return null;
    end if;
    select json_agg(item), bool_or(item ->> 0 <> '0') into changes, any_visible
      from (select difference_json(c, x) as item from pending_changes(c, r) x
            union all
            select difference_json(c, x) from request_change x
             where workspace = c.workspace and request = r.id and outcome is not null) each_change;
    if any_visible is not true and (r.submitted and (c.agent in (r.agent, r.approver) or c.rules is null)) is not true then
        return null;
    end if;
    return json_build_array(
        r.id, agent_name(c, r.agent), r.state, revision_of(r), r.message, r.created, r.submitted,
        (select name from branch where workspace = c.workspace and id = r.branch and id > 0 and kind = 'branch'), r.lease,
        (select max(revision) from request_note
          where workspace = c.workspace and request = r.id and kind = 'shown' and agent = c.agent),
        coalesce(changes, '[]'),
        (select coalesce(json_agg(json_build_array(agent_name(c, agent), time, kind, revision, text, commit) order by id), '[]')
           from request_note where workspace = c.workspace and request = r.id and kind <> 'shown'),
        agent_name(c, r.approver), (select forked_at from branch where workspace = c.workspace and id = r.branch),
        case when r.approver is null then '[]' else about_json(c, r) end, r.own_decision,
        (select json_build_array(run, left(r.message, r.origin_length), substr(r.message, coalesce(r.origin_length + 3, 1)))
           from step where id = r.step and r.approver is not null));
end $$;

create function api_request(_secret bytea, _id integer) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select request_json(c, r) from request r where workspace = c.workspace and id = _id);
end $$;

-- Up to `_limit` requests, newest first, and the `_before` of the next page.
create function api_requests(_secret bytea, _agent text, _pending boolean, _before integer, _limit integer)
returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    r request;
    items json[] := '{}';
    item json;
begin
    for r in select * from request x
              where workspace = c.workspace and id < coalesce(_before, 2147483647)
                and is_pending(x) = coalesce(_pending, is_pending(x))
                and (_agent is null or agent_name(c, agent) = _agent)
              order by id desc
    loop
        item := request_json(c, r);
        continue when item is null;
        items := items || item;
        if cardinality(items) >= _limit then
            return json_build_array(items, r.id);
        end if;
    end loop;
    return json_build_array(items, null);
end $$;

create function visible_request(c caller, _id integer) returns request language plpgsql stable as $$
declare
    r request;
begin
    select * into r from request where workspace = c.workspace and id = _id;
    if not found or request_json(c, r) is null then
        perform fail('ENOENT', format('There is no request %s. See mountctl request list or .vfs/requests.', _id));
    end if;
    r.revision := revision_of(r);
    return r;
end $$;

create function require_text(_text text) returns void language plpgsql stable as $$
begin
    if length(_text) > 16384 then
        perform fail('E2BIG', 'A comment has at most 16,384 characters. Shorten it.');
    end if;
end $$;

create function add_note(c caller, r request, _key uuid, _kind text, _text text, _commit bigint) returns void
language plpgsql as $$
begin
    perform require_text(_text);
    insert into request_note (workspace, request, key, agent, kind, revision, text, commit)
    values (c.workspace, r.id, _key, c.agent, _kind, r.revision, _text, _commit);
    if _kind <> 'shown' then
        perform audit(c, 'request', format('%s %s@%s', _kind, r.id, r.revision));
    end if;
end $$;

-- Gives the run's open request a message, if it has none. With `_seal` that request is submitted, and the
-- next proposal starts another. Answers its id, or null if there is none.
create function api_submit_proposals(_secret bytea, _key uuid, _message text, _seal boolean) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    r request;
begin
    select * into r from request where workspace = c.workspace and id = gathering_request(c);
    if exists (select from request_note where key = _key) then
        return to_json((select request from request_note where key = _key and agent = c.agent));
    elsif r.id is null or not exists (select from pending_changes(c, r)) then
        -- This run may only have revised an earlier request.
        select x.* into r from request x, commit k
         where x.workspace = c.workspace and x.branch = c.branch and is_pending(x) and _seal
           and k.workspace = c.workspace and k.number = x.written and k.lease = c.lease
           and exists (select from pending_changes(c, x))
         order by x.written desc limit 1;
        if not found then
            return 'null';
        end if;
    end if;
    perform require_text(_message);
    update request set message = case when _seal then coalesce(_message, message) else coalesce(message, _message) end,
                       submitted = _seal, state = case when _seal then 'open' else state end
     where workspace = c.workspace and id = r.id;
    if _seal then
        perform require_unpaused(c), add_note(c, r, _key, 'submitted', null, null);
    end if;
    return to_json(r.id);
end $$;

-- The request holds the branch as it is now. Submitting it again revises the same request.
create function api_submit_branch(_secret bytea, _key uuid, _id integer, _message text,
                                  _own_decision boolean default false) returns json
language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    b branch := open_branch(c, _id);
    r request;
    number integer := (select request from request_note where key = _key and agent = c.agent);
begin
    if number is not null then
        return to_json(number);
    end if;
    perform require_unpaused(c), require_text(_message), require_standing(c, b);
    select id into number from request x
     where workspace = c.workspace and branch = b.id and agent = c.agent and is_pending(x);
    number := coalesce(number, add_request(c, b.id, true));
    delete from request_change where workspace = c.workspace and request = number and outcome is null;
    insert into request_change (workspace, request, document, before_inode, before_born, before_spots, after_inode,
                                after_born, after_spots, writers, source, before_text, after_text)
    select workspace, number, document, before_inode, before_born, before_spots, after_inode, after_born,
           after_spots, writers, source, before_text, after_text
      from differences(c, b, null) x where not is_editors_own(x);
    if not found then
        perform fail('EINVAL', format('Branch %s has no changes to submit.', b.name));
    end if;
    perform require_read(as_agent(c, writer), path) from request_change x, unnest(x.writers) writer, paths_of(x) path
      where workspace = c.workspace and request = number and outcome is null and source is null and c.has_rule_files;
    update request set revision = revision + 1, written = b.head, state = 'open', message = coalesce(_message, message),
                       own_decision = _own_decision and c.person
     where workspace = c.workspace and id = number returning * into r;
    perform add_note(c, r, _key, 'submitted', null, null);
    return to_json(number);
end $$;

create function require_pending(r request, _revision integer) returns void language plpgsql stable as $$
begin
    if not is_pending(r) then
        perform fail('EINVAL', format('Request %s has already been %s%s.', r.id, r.state, (
            select ' by ' || a.name from request_note n, agent a
             where n.workspace = r.workspace and n.request = r.id and n.kind ~ '^(approved|rejected|withdrawn)'
               and a.workspace = r.workspace and a.id = n.agent
             order by n.id desc limit 1)));
    elsif r.revision is distinct from _revision then
        perform fail('ESTALE', format('Request %s is now at revision %s, not %s. Look at it again with mountctl '
                                      'request show %1$s.', r.id, r.revision, _revision));
    end if;
end $$;

-- A person decides on the changes whose every path they may write, and on a new folder that they could add to.
create function undecidable_paths(c caller, x request_change) returns table (path bytea, folder boolean)
language sql stable as $$
    select path, folder
      from paths_of(x) path, lateral (select is_of_folder(c, x) as folder) kind
     where c.rules is not null and access_at(c, path, folder) < level_write()
       and not (folder and x.before_inode is null and may_add_beneath(on_main(c), path))
$$;

create function require_reviewer(c caller, r request, _changes request_change[]) returns void
language plpgsql stable as $$
declare
    refused bytea;
begin
    if (c.agent = r.agent or exists (select from unnest(_changes) x where c.agent = any(x.writers)))
       and not (r.own_decision and c.agent = r.agent) then
        perform fail('EACCES', format('Request %s is %s''s own work, so another person must decide on it.', r.id, c.name));
    elsif not c.person then
        perform fail('EACCES', format('Only a person may decide on a request, and %s is not one. The owner can run '
                                      'mountctl agent set %1$s --person.', c.name));
    end if;
    perform require_unpaused(c);
    select path into refused from unnest(_changes) x, undecidable_paths(c, x) order by access_at(c, path, folder) desc limit 1;
    if found then
        perform fail('EACCES', format('%s may not write %s, and so cannot decide on all of request %s. Choose the '
                                      'paths that you may write with --path.', c.name,
                                      case when in_view(c, refused, false) then shown(refused) else 'every path' end, r.id));
    end if;
end $$;

-- Sending a request back holds up all of it, and is for a person who could decide on a part.
create function require_may_send_back(c caller, r request) returns void language plpgsql stable as $$
declare
    own request_change[] := array(select x from pending_changes(c, r) x where not exists (select from undecidable_paths(c, x)));
begin
    perform require_reviewer(c, r, own);
    if cardinality(own) = 0 and exists (select from pending_changes(c, r)) then
        perform fail('EACCES', format('%s may write nothing that request %s changes, and so cannot send it back. '
                                      'Leave a plain comment instead.', c.name, r.id));
    end if;
end $$;

-- Removing an agent ends its say, so what it had proposed can only be rejected.
create function require_authors_present(c caller, r request, _changes request_change[]) returns void
language plpgsql stable as $$
declare
    gone agent;
begin
    select * into gone from agent
     where workspace = c.workspace and removed is not null
       and (id = r.agent or id in (select unnest(writers) from unnest(_changes))) limit 1;
    if found then
        perform fail('EACCES', format('Request %s is the work of %s, whom the owner has removed, so it cannot land. Reject '
                                      'it. To use the work, restore it afterwards with mountctl request restore %1$s.',
                                      r.id, gone.name));
    end if;
end $$;

create function chosen_changes(c caller, r request, _documents jsonb) returns request_change[] language sql stable
    return array(select x from pending_changes(c, r) x
                  where coalesce(_documents, 'null') = 'null'
                     or document in (select jsonb_array_elements_text(nullif(_documents, 'null'))::bigint));

-- A new folder stays, and goes to their request, while other proposals are in it and main does not have it.
create function drop_proposals(c caller, r request, _inodes bigint[]) returns void language plpgsql as $$
declare
    kept bigint[];
begin
    loop
        with staying as (
            update drafted d set request = inside.request
              from unnest(_inodes) folder,
                   lateral (select x.request from entry e, drafted x
                             where e.parent = folder and e.workspace = c.workspace and e.branch = r.branch
                               and e.died is null and x.workspace = c.workspace and x.branch = r.branch
                               and x.inode = e.inode and x.inode not in (select unnest(_inodes))
                               and not is_editor_file('/'::bytea || e.name) limit 1) inside
             where d.workspace = c.workspace and d.branch = r.branch and d.inode = folder
               and not exists (select from newest_version(on_main(c), folder))
            returning d.inode)
        select array_agg(inode) into kept from staying;
        exit when kept is null;
        _inodes := array(select unnest(_inodes) except select unnest(kept));
    end loop;
    perform drop_overlay(c, r.branch, _inodes || array(
        select e.inode from unnest(_inodes) folder, entry e
         where e.parent = folder and e.workspace = c.workspace and e.branch = r.branch and e.died is null
           and is_editor_file('/'::bytea || e.name) and not exists (select from newest_version(on_main(c), folder))));
    update agent set view_number = view_number + 1, view_since = c.head, proposals = case
               when exists (select from unnest(rules) where access = level_propose())
                 or exists (select from drafted where workspace = c.workspace and branch = r.branch)
                 or exists (select from outside_change where workspace = c.workspace and branch = r.branch)
               then proposals else 0 end
     where workspace = c.workspace and id = r.agent;
    perform pg_notify(c.channel, 'leases');
end $$;

-- Gives some of a request's changes their outcome, and closes it once none is left.
create function decide(c caller, r request, _changes request_change[], _outcome text) returns void
language plpgsql as $$
declare
    b branch;
    is_whole boolean := cardinality(_changes) = (select count(*) from pending_changes(c, r));
begin
    select * into b from branch where workspace = c.workspace and id = r.branch;
    if _outcome = 'merged' then
        perform carry_reversals(c, b, r.written, array(select document from unnest(_changes)));
    end if;
    if b.kind = 'proposals' then
        insert into request_change (workspace, request, document, before_inode, before_born, before_spots,
                                    after_inode, after_born, after_spots, writers, outcome, source, before_text,
                                    after_text)
        select workspace, r.id, document, before_inode, before_born, before_spots, after_inode, after_born,
               after_spots, writers, _outcome, source, before_text, after_text
          from unnest(_changes);
        delete from outside_change
         where workspace = c.workspace and branch = b.id and request = r.id
           and (is_whole or -id in (select document from unnest(_changes)));
        perform drop_proposals(c, r, array(
            select i from unnest(_changes) x, unnest(array[x.before_inode, x.after_inode]) i where i is not null
            union
            select inode from drafted where request = r.id and workspace = c.workspace and is_whole));
        delete from reversal x
         where branch = b.id and workspace = c.workspace and base is not null and not exists (
            select from change where document = x.through and workspace = c.workspace and commit = x.commit
                                 and in_overlay(in_branch(c, b), inode));
    else
        update request_change set outcome = _outcome
         where workspace = c.workspace and request = r.id and id = any(array(select id from unnest(_changes)));
        if _outcome = 'merged' and is_whole and b.head = r.written and not exists (
            select from request_change where workspace = c.workspace and request = r.id and outcome <> 'merged'
        ) then
            perform empty_branch(c, b);
        end if;
    end if;
    update request set state = case
        when not is_whole then state
        when exists (select from request_change where workspace = c.workspace and request = r.id and outcome = 'merged')
        then 'merged' else _outcome end
     where workspace = c.workspace and id = r.id;
    perform note_request_event(c.workspace, r.id, 'decided'), end_held_step(c, r.id) where is_whole;
end $$;

create function part_of(c caller, r request, _changes request_change[]) returns text language sql stable
    return case when cardinality(_changes) < (select count(*) from pending_changes(c, r)) then ' in part' else '' end;

-- The last op of an approval. Returns the author.
create function op_approve(c caller, _op jsonb) returns integer language plpgsql as $$
declare
    r request := visible_request(c, (_op ->> 'request')::integer);
    changes request_change[] := chosen_changes(c, r, _op -> 'documents');
begin
    if r.approver is not null then
        perform fail('EINVAL', 'A workflow''s question has no changes to land.');
    end if;
    perform require_main_alone(c), require_pending(r, (_op ->> 'revision')::integer), require_reviewer(c, r, changes),
            require_authors_present(c, r, changes);
    perform check_writers(c, array(select distinct unnest(writers) from unnest(changes)), _op -> 'writers', true);
    perform add_note(c, r, gen_random_uuid(), 'approved' || part_of(c, r, changes), _op ->> 'text', c.head),
            decide(c, r, changes, 'merged');
    return r.agent;
end $$;

-- `_kind` is shown, comment, changes requested, rejected or withdrawn. With approvable, it only checks that
-- an approval would be allowed, so that a reviewer learns that before any conflict.
create function api_answer_request(_secret bytea, _key uuid, _id integer, _revision integer, _kind text, _text text,
                                   _documents jsonb) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    r request := visible_request(c, _id);
    part text := '';
begin
    if exists (select from request_note where key = _key) then
        return;
    elsif _kind = 'shown' then
        r.revision := least(_revision, r.revision);
    elsif _kind = 'comment' then
        perform require_unpaused(c);
        r.revision := least(_revision, r.revision);
    elsif r.approver is not null then
        perform answer_question(c, r, _key, _revision, _kind, _text);
        return;
    elsif _kind = 'withdrawn' then
        if c.agent <> r.agent then
            perform fail('EACCES', format('Only %s may withdraw request %s. Reject it instead.', agent_name(c, r.agent), _id));
        end if;
        perform require_unpaused(c), require_pending(r, _revision);
    elsif _kind = 'changes requested' then
        perform require_may_send_back(c, r), require_pending(r, _revision);
    elsif _kind in ('rejected', 'approvable') then
        perform require_reviewer(c, r, chosen_changes(c, r, _documents)), require_pending(r, _revision);
        perform require_authors_present(c, r, chosen_changes(c, r, _documents)) where _kind = 'approvable';
    else
        perform fail('EINVAL', 'That is no answer to a request.');
    end if;
    if _kind in ('rejected', 'withdrawn') then
        part := part_of(c, r, chosen_changes(c, r, _documents));
        perform decide(c, r, chosen_changes(c, r, _documents), _kind);
    elsif _kind = 'changes requested' then
        update request set state = _kind where workspace = c.workspace and id = r.id;
    end if;
    if _kind <> 'approvable' then
        perform add_note(c, r, _key, _kind || part, _text, null);
    end if;
end $$;
