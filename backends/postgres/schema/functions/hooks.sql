-- Where the core meets the features: rules, proposals, requests, quotas, sources and workflows. Files in core/ reach
-- those only through the hooks here, so a reader of the core can skip them all.
--
-- A plpgsql call costs microseconds, so the core tests a flag first, and a plain save calls no hook. The planner
-- inlines the ones that only pass a call on.

-- Reading.

-- A version in an overlay is for its writer and its branch's users, and for people once it is up for review.
create function may_read_overlay(c caller, v version) returns boolean language plpgsql stable as $$
begin
    return (c.is_owner
            or exists (select from commit where workspace = c.workspace and number = v.born and agent = c.agent)
            or exists (select from branch b where workspace = c.workspace and id = v.branch
                                              and (may_enter(c, b) or c.person and b.kind = 'proposals'))
            or exists (select from request_change x, request r
                        where x.after_inode = v.inode and x.after_born = v.born and x.workspace = c.workspace
                          and r.workspace = c.workspace and r.id = x.request and (c.person or r.agent = c.agent)))
       and not is_withheld(c, (select lease from commit where workspace = c.workspace and number = v.born))
       and (c.rules is null
            or v.branch = c.branch and in_overlay(c, v.inode) and can_see(c, v)
            or document_visible(c, v.document) and exists (
                select from change
                 where document = v.document and workspace = c.workspace and commit = v.born and inode = v.inode
                   and in_view(c, path, is_folder)));
end $$;

-- What to tell a caller who still uses a branch that has gone.
create function removal_message(c caller, _tree text) returns text language sql stable
    return 'This branch has been removed. ' || coalesce((
        select format('Its unmerged work is kept. To get it back, write undrop %s to .vfs/ctl, or run: %s',
                      branch_reference(b), restore_command(b))
          from branch b
         where workspace = (c).workspace and id = substring(_tree from '^branch ([0-9]{1,9})$')::integer
           and removed is not null and has_overlay(b) and may_restore(c, b)),
        'See .vfs/branches or mountctl branch list.');

-- Opening a file for writing.

-- For a source's inode, or under proposals. Returns the caller whose access decides.
create function before_open(c caller, v version) returns caller language plpgsql stable as $$
begin
    if v.source is not null then
        perform check_inode(c, v);
    end if;
    return case when c.branch = 0 or proposes_inode(c, v) then c else on_main(c) end;
end $$;

-- With rule files or a quota. Returns what the mount holds its writes to: [constraints, room in the quota].
create function after_open(c caller, v version, _appends boolean) returns json[] language plpgsql stable as $$
begin
    if v.died is null and c.has_rule_files and not c.frozen then
        perform require_read(c, n.path) from names_of(c, v, c.head) n;
    end if;
    return array[case when c.has_rule_files then write_constraints(c, v, _appends) end,
                 case when c.has_quota then quota_room(c, v) end];
end $$;

-- Checks within an op.

-- Before any change to an inode that shows a source.
create function check_inode(c caller, v version) returns void language plpgsql stable as $$
begin
    if c.manages_sources is not true then
        perform refuse('EPERM', visible_path(c, v), 'it shows a source. The owner can end that with mountctl source remove.');
    end if;
end $$;

-- Refuses a temporary file where storing it would do harm. The client then makes it a private one.
create function check_scratch_name(c caller, _folder bigint, _path bytea, _copied bigint default null) returns void
language plpgsql stable as $$
declare
    reason text := case
        when is_base(c, _folder) and access_at(c, _path, false) = level_append()
            then format('%s may only add to this base, and could not rename or remove a temporary file', c.name)
        when _copied is not null and would_uncover(c, _folder, _path, _copied)
            then 'it may be a copy of a file that another agent may not see'
        when not is_editor_file(_path) then null
        when c.request is not null then 'that is a name for an editor''s scratch, which is never proposed'
        when c.has_rule_files and functions_over(c, _path) is not null
            then 'under a function, that is a name for an editor''s scratch' end;
begin
    if reason is not null then
        perform refuse('EACCES', _path, format('not made: %s. Use another name.', reason), '');
    end if;
end $$;

-- Before a file gets another name, `_path`.
create function check_link(c caller, v version, _path bytea) returns void language plpgsql stable as $$
begin
    if exists (select from names_of(c, v, c.head) n where must_propose(c, n.path)) then
        perform fail('EACCES', format('%s: not made: a write there would change a rule. Use cp or ln -s.', shown(_path)), _path);
    end if;
end $$;

create function check_folder_move(c caller, v version, _from bytea, _to bytea) returns void language plpgsql stable as $$
begin
    if holds_source(c, _from) then
        perform fail('EPERM', format('%s: not moved: a source is shown in it.', shown(_from)), _from);
    elsif c.branch <> 0 and not c.frozen and exists (select from newest_version(on_main(c), v.inode)) then
        if not may_add_beneath(c, _to) then
            perform refuse_write(c, _to, level_read());
        end if;
        perform fail('EXDEV', format('%s: not moved: a proposal cannot move a folder of the live tree. Use mv, '
                                     'which copies instead.', shown(_from)), _from);
    end if;
end $$;

-- The stages of a commit, in order.

-- Under proposals. Returns the caller as the op has it: on main, or in the proposals and with a request.
create function before_op(c caller, _op jsonb, _parent bigint, _new_parent bigint, _inode bigint) returns caller
language sql return route_op(c, _op, _parent, _new_parent, _inode);

-- For an op that the core does not know. Returns the caller for the rest of the commit.
create function apply_feature_op(c caller, _op jsonb, _inode bigint) returns caller language plpgsql as $$
begin
    case _op ->> 'do'
        when 'record' then perform op_record(c, _op);
        when 'stage' then perform op_stage(c, _op);
        when 'manage' then
            perform require_owner(c, 'manage sources');
            c.manages_sources := true;
            c.author := case when (_op ->> 'from_outside')::boolean then 0 end;
        when 'attach' then perform op_attach(c, _op, _inode);
        when 'detach' then perform op_detach(c, _inode);
        when 'reverse' then perform op_reverse(c, _op);
        when 'merge' then c.author := op_merge(c, _op);
        when 'approve' then c.author := op_approve(c, _op);
    end case;
    return c;
end $$;

-- For an op that went to a branch or to proposals.
create function after_op(c caller) returns void language sql return note_overlay_writers(c);

-- A workspace with no rule files needs `check_commit` only if there are any of these, which may bring the first.
create function changes_to_check(c caller) returns setof change language sql stable as $$
    select * from change
     where workspace = c.workspace and commit = c.head
       and (is_rule_name(name_in(path)) or kind = 'rename' and (is_folder or is_rule_name(name_in(old_path))))
$$;

-- Once all ops have been applied, on main or under proposals.
create function check_commit(c caller, _ops jsonb, _notes jsonb) returns commit_check language sql
    return validate_commit(c, _ops, _notes);

-- If the commit was refused because an agent with no proposals has changed a rule file. It is then made again.
create function before_retry(c caller) returns integer language sql
    return start_proposing(c, agent_named((c).workspace, (c).name));

-- The request that holds a commit which went to `_layer`.
create function request_of(c caller, _layer integer, _commit bigint) returns integer language sql stable
    return case when _layer <> 0 then
        (select max(id) from request where workspace = (c).workspace and branch = _layer and written = _commit) end;

-- Once the commit has its row, if it went to a branch, was a change set, was checked or counts against a quota.
-- `_made` is the empty file that is all it made, if so. Returns [its request, that file's constraints, room in the quota].
create function after_commit(c caller, _last_op jsonb, _layer integer, _message text, _has_constraints boolean, _made bigint)
returns json[] language plpgsql as $$
declare
    v version;
begin
    if _layer <> 0 then
        update request set message = _message
         where workspace = c.workspace and branch = _layer and written = c.head and _message is not null
           and (message is null or lease = c.lease and not submitted);
    end if;
    if _last_op ->> 'do' in ('merge', 'approve') then
        update commit set request = (_last_op ->> 'request')::integer, writers = nullif(array(
                   select distinct unnest(writers) from change where workspace = c.workspace and commit = c.head), '{}')
         where workspace = c.workspace and number = c.head;
    end if;
    if c.has_quota then
        perform require_within_quota(c);
    end if;
    if _made is not null and (_has_constraints or c.has_quota) then
        select * into v from newest_version(c, _made);
    end if;
    return array[case when _layer <> 0 then to_json(request_of(c, _layer, c.head)) end,
                 case when v.inode is not null and _has_constraints then write_constraints(c, v, false) end,
                 case when v.inode is not null and c.has_quota then quota_room(c, v) end];
end $$;

-- Locking.

-- What stands for an inode in a lock on a file of a source.
create function lock_inode(c caller, wanted lock) returns bigint language sql stable
    return case (wanted).kind when 'turn' then turn_inode(c, (wanted).path) else path_inode((wanted).path) end;
