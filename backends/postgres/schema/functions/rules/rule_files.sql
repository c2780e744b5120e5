-- Rule files: where they hold, who may change them, and what they require an agent to have read.

create function is_workflow_name(_name bytea) returns boolean language sql immutable
    return (_name like '%.workflow.yaml' or _name like '%.workflow.yml') and _name not like '.%';

create function is_function_name(_name bytea) returns boolean language sql immutable
    return (_name like '%.function.yaml' or _name like '%.function.yml') and _name not like '.%';

create function is_rule_name(_name bytea) returns boolean language plpgsql immutable as $$
begin
    return _name in ('BASE.yaml', 'POLICY.md', 'SKILL.md', 'ONTOLOGY.yaml') or is_workflow_name(_name) or is_function_name(_name);
end $$;

-- It must agree with vfs/formats/file_names.py.
create function is_record_name(_name bytea) returns boolean language sql stable
    return convert_from(_name, 'LATIN1') ~ '^[^.].*\.[mM][dD]$'
       and _name not in ('README.md', 'AGENTS.md', 'CLAUDE.md', 'POLICY.md', 'SKILL.md');

-- A skill covers its folder; or, in a folder named skills, all of that, so that a new one is reviewed whole.
create function reach_of(_name bytea, _folder bytea) returns text language sql stable
    return case when _name <> 'SKILL.md' then md5(_folder)
                when name_in(folder_of(_folder)) = 'skills' then md5(folder_of(_folder))
                when _folder <> '' then md5(_folder) else '' end;

-- Of a folder, and of each above it.
create function reaches_over(_folder bytea) returns text[] language plpgsql stable as $$
declare
    reaches text[] := array[md5(_folder)];
begin
    while _folder <> '' loop
        _folder := folder_of(_folder);
        reaches := reaches || md5(_folder);
    end loop;
    return reaches;
end $$;

create function rules_over(c caller, _name bytea, _reaches text[]) returns setof rule_file language sql stable as $$
    select * from rule_file where reach = any(_reaches) and workspace + 0 = c.workspace and name = _name
$$;

create function is_base(c caller, _folder bigint) returns boolean language plpgsql stable as $$
begin
    return c.has_rule_files and exists (select from rule_file where workspace = c.workspace and folder = _folder
                                                          and name = 'BASE.yaml' and spec is not null);
end $$;

-- Whether some agent would see a new file, and has a rule that hides the file `_copied` in the same folder.
create function would_uncover(c caller, _folder bigint, _path bytea, _copied bigint) returns boolean language plpgsql stable as $$
begin
    return exists (
        select from agent a, entry e, cast(folder_of(_path) || '/'::bytea || e.name as bytea) copied
         where a.workspace = c.workspace and a.removed is null and not a.unrestricted
           and e.workspace = c.workspace and e.inode = _copied and e.parent + 0 = _folder and e.died is null
           and exists (select from unnest(a.rules) r
                        where r.access = level_hide() and matches(r.glob, copied, subject_of(copied, false)))
           and not in_view(as_agent(c, a.id), copied, false) and in_view(as_agent(c, a.id), _path, false));
end $$;

-- Whether a rule could let the caller write a file directly in a folder. One that names a subfolder cannot.
create function may_write_in(c caller, _folder bigint, _path bytea) returns boolean language sql stable
    return exists (
        select from unnest(access_signature(c, _path)) part,
               lateral (select ((c).rules[nullif(split_part(part, ':', 2), '')::integer]).glob) r (glob)
         where level_of(part) >= case when is_base(c, _folder) then level_append() else level_propose() end
           and (length(part) = 1 or split_part(part, ':', 3)::integer = cardinality((r.glob).stems)
                and not coalesce(is_folder((child(c, _folder, name_in((r.glob).source))).mode), name_in((r.glob).source) = '')));

-- Whether a folder takes private scratch that is to be saved onto `_name`, or onto any file if that is empty.
-- Where the whole folder is writable, a name that was refused has been singled out, and only looks like `_name`'s.
create function api_hosts_scratch(_secret bytea, _folder bigint, _name bytea) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    path bytea := visible_folder_path(c, _folder);
begin
    return to_json(not c.paused and may_add_beneath(c, path) and case
        when _name = '' then c.rules is null or may_write_in(c, _folder, path)
        else access_at(c, path || '/'::bytea || _name, false) >= level_propose() and access_at(c, path, true) < level_propose()
             and not coalesce(is_folder((child(c, _folder, _name)).mode), false) end);
end $$;

-- Whether the caller's change to a path needs a person's approval.
create function must_propose(c caller, _path bytea) returns boolean language plpgsql stable as $$
declare
    folder bytea := folder_of(_path);
begin
    if c.person or c.is_owner or _path is null then
        return false;
    elsif is_rule_name(name_in(_path))
          or c.has_rule_files and exists (select from rules_over(c, 'SKILL.md', reaches_over(folder))) then
        return true;
    elsif c.branch = 0 or not exists (select from drafted where workspace = c.workspace and branch = c.branch) then
        return false;
    end if;
    -- It may be in a skill that so far is only proposed.
    while folder <> '' and (resolve(c, folder || '/SKILL.md'::bytea)).inode is null loop
        folder := folder_of(folder);
    end loop;
    return folder <> '';
end $$;

-- What the policies over a path require to have been read, as main has it.
create function required_reading(c caller, _path bytea) returns table (path bytea, v version) language sql stable as $$
    select path, resolve(on_main(c), path)
      from (select distinct case when left(given, 1) = '/' then '' else r.path || '/'::bytea end || convert_to(given, 'UTF8') as path
              from rules_over(c, 'POLICY.md', reaches_over(folder_of(_path))) r,
                   jsonb_array_elements_text(r.spec -> 'read') given) named
     order by path
$$;

create function require_read(c caller, _path bytea) returns void language plpgsql stable as $$
declare
    needed record;
    unread text[];
begin
    -- A run does what a person has approved.
    if c.person or c.is_owner or c.for_step is not null or not c.has_rule_files then
        return;
    end if;
    for needed in select * from required_reading(c, _path) loop
        if (needed.v).inode is null and in_view(c, needed.path, false) then
            perform refuse('EACCES', _path, format(
                'a policy requires reading %s, which is not there. Ask a person to put the policy right.', shown(needed.path)));
        end if;
        continue when (needed.v).size = 0 or exists (
            select from has_read where workspace = c.workspace and agent = c.agent
                                   and content = (needed.v).content and written = (needed.v).written);
        if not in_view(c, needed.path, false) then
            perform refuse('EACCES', _path, format('writing there requires reading a policy or skill that is not in '
                                                   '%s''s view. Ask the owner for read access to it.', c.name));
        end if;
        -- At its own path, the agent would read its proposal.
        unread := unread || (case when (resolve(c, needed.path)).branch is distinct from 0
                                  then '.vfs/at/' || (needed.v).born else '' end || shown(needed.path));
    end loop;
    if unread is not null then
        perform refuse('EACCES', _path, format('%s has not read the current version of %s. Read %s with cat, then write again.',
            c.name, array_to_string(unread, ' and '), case cardinality(unread) when 1 then 'it' else 'them' end));
    end if;
end $$;

-- Whether an agent may make a change by itself. `rule_file` must still be as it was before the commit.
create function require_authority(c caller, ch change) returns void language plpgsql stable as $$
declare
    changed bytea;
begin
    if c.person or c.is_owner or ch.document < 0 then
        return;
    end if;
    foreach changed in array array_remove(array[ch.path, ch.old_path], null) loop
        if ch.branch = 0 and must_propose(on_main(c), changed) then
            perform refuse('review', changed,
                           'skills, policies, schemas, workflows and the ontology change only through a request. Submit one.');
        end if;
        perform require_read(c, changed);
    end loop;
    if ch.branch = 0 and ch.is_folder and ch.kind = 'rename'
       and exists (select from rule_file where workspace = c.workspace and is_within(path, ch.old_path)) then
        perform fail('review', format('%s: not moved: it holds a skill, a policy, a schema or a workflow, which change only through a '
                                      'request. Move it in a branch, and submit that.', shown(ch.old_path)), ch.old_path);
    end if;
end $$;

-- A crash that loses this costs only a second reading.
create function api_note_read(_secret bytea, _inode bigint, _version bigint) returns void language plpgsql as $$
declare
    c caller := authenticate(_secret);
    v version := readable_version(c, _inode, _version);
begin
    perform set_config('synchronous_commit', 'off', true);
    insert into has_read values (c.workspace, c.agent, v.content, v.written) on conflict do nothing;
end $$;

-- Main's rule files that the caller can see, as [folder's path, folder, name, spec].
create function api_rule_files(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(b64(path), folder, b64(name), spec) order by path, name), '[]')
              from rule_file where workspace = c.workspace and in_view(c, path || '/'::bytea || name, false));
end $$;
