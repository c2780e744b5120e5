-- Withholding a step's result from the agents whose code it ran on what is hidden from them.

-- A path of a step's transaction that the caller could see, by its view or as a public folder.
create function first_disclosed(c caller, b branch) returns bytea language sql stable
    return (select path from differences(c, b, null) x, paths_of(x) path, is_of_folder(c, x) folder
             where in_view(c, path, folder) or x.source is not null and not hides_row(c, path)
                or exists (select from share s where workspace = (c).workspace and expires > now() and is_public
                                                 and is_within(path, coalesce(latest_path(c, s.document), s.path)))
             order by folder, path limit 1);

-- Whether a workflow withholds from an agent what its code has made of hidden things.
create function is_distrusted(c caller, _spec jsonb, _agent integer) returns boolean language sql stable
    return not _spec ? 'discloses_to_all' and exists (
        select from agent where workspace = (c).workspace and id = _agent and id > 0 and removed is null
                            and (_spec -> 'discloses_to' ? name) is not true);

-- For each agent, or each of `_among`, a path of the first of some groups of entries that is wholly hidden from it.
create function hidden_names(c caller, _groups jsonb, _among jsonb) returns setof step_input language sql stable as $$
    select 'name', hidden.path, a.id
      from agent a, as_agent(c, a.id) viewer,
           lateral (select decode(paths ->> 0, 'base64') as path from jsonb_array_elements(_groups) paths
                     where (select bool_and(hides_entry(viewer, c.agent, decode(one, 'base64'))) from jsonb_array_elements_text(paths) one)
                     limit 1) hidden
     where a.workspace = c.workspace and a.removed is null and not viewer.is_owner and a.id <> c.agent
       and (_among ? a.id::text) is not false
$$;

-- The git directories whose files among a step's inputs are withheld from an author only for want of a scan. It first
-- brings the author's verdicts up to date, which otherwise only the author's own reads do.
create function unscanned_git_dirs(_author caller, _inputs step_input[]) returns setof bigint language plpgsql as $$
declare
    dir record;
begin
    for dir in select repository, o.path, array_agg(v) as versions
                 from unnest(_inputs) i, resolve(on_main(_author), i.path) v, git_obstacle(_author, v) o
                where _author.rules is not null and may_have_git(_author) and kind = 'file' and reason = 'unscanned'
                group by 1, 2
    loop
        perform judge_git(git_reader(_author, dir.repository, dir.path), dir.repository, dir.path);
        return query select dir.repository from unnest(dir.versions) v, git_obstacle(_author, v) where reason = 'unscanned' limit 1;
    end loop;
end $$;

-- Records what a step has read so far, which `_reads` gives as `StepReads` in api/workflows.py has it. Answers a `Disclosure`.
--
-- A command is steered by all that it reads. Another step is steered only by a symbolic link or an output that chooses
-- its file, and otherwise passes on what is already withheld.
create function api_record_reads(_secret bytea, _reads jsonb) returns json language plpgsql as $$
declare
    c caller := authenticate(_secret);
    s step := running_step(c);
    r run := run_with(s);
    spec jsonb := spec_of(r, s);
    is_command boolean := spec ->> 'kind' = 'run';
    b branch := transaction_of(c);
    versions version[] := array(select v from jsonb_array_elements(_reads -> 'versions') named, version_read(c, named) v);
    trigger_file lineage := case when r.file is not null and in_view(c, r.file, false) then
                                 path_lineage(on_main(c), r.file) end;
    outputs lineage := outputs_lineage(r, _reads -> 'outputs');
    files lineage;
    used lineage;
    steering jsonb;
    writer record;
    author caller;
    hidden step_input;
    names step_input[];
    masked_views json[] := '{}';
    unscanned bigint[] := '{}';
begin
    files := joined(
        array(select file_lineage(c, v, _reads -> 'overwritten' -> v.inode::text -> v.born::text) from unnest(versions) v)
        || array(select path_lineage(coalesce(in_tree(c, item ->> 0), on_main(c)), decode(item ->> 1, 'base64'))
                   from jsonb_array_elements(_reads -> 'paths') item)
        || array[moved_lineage(c, b), case when (_reads ->> 'uses_file')::boolean then
            -- If it has opened that file, the version that it read says more exactly who wrote it.
            row(trigger_file.inputs, case when not exists (select from unnest(versions) v
                                                            where v.inode = (resolve(on_main(c), r.file)).inode)
                                          then trigger_file.writers end, trigger_file.withheld)::lineage end]);
    used := joined(array[files, outputs, outputs_lineage(r, _reads -> 'inherited', true), row(
        array(select row('view', '', null)::step_input where (_reads ->> 'whole_view')::boolean)
        || array(select row('secret', convert_to(name, 'UTF8'), null)::step_input from jsonb_array_elements_text(spec -> 'secrets') name),
        (select jsonb_object_agg(agent, 'the run''s inputs') from unnest(r.input_writers) agent
          where (_reads ->> 'uses_inputs')::boolean), null)::lineage]);
    if is_command then
        steering := used.writers;
        -- Another agent's code may look at any variable, whether or not it names it.
        if exists (select from jsonb_object_keys(steering) id where not (as_agent(c, id::integer)).is_owner) then
            outputs := outputs_lineage(r, _reads -> 'earlier');
            used := joined(array[used, row(outputs.inputs, null, outputs.withheld)::lineage, case
                when exists (select from jsonb_object_keys(r.variables) name where name ~ '^FIELD_')
                then row(trigger_file.inputs, null, trigger_file.withheld)::lineage end]);
        end if;
    else
        steering := (joined(outputs_lineage(r, _reads -> 'choosing')
                            || array(select file_lineage(c, v, null) from unnest(versions) v where v.target is not null))).writers;
        used.writers := case when spec ->> 'kind' in ('move', 'remove') then outputs.writers else used.writers end;
    end if;
    -- An author's code may encode any name that it meets. Other code passes on only those that its output tells of.
    names := array(select row(kind, path, null)::step_input from hidden_names(c, _reads -> 'entries', null) where exists (
        select from hidden_names(c, _reads -> 'entries', steering) n where is_distrusted(c, r.spec, n.viewer)));
    for writer in select key, value from jsonb_each_text(steering) where not used.withheld ? key loop
        author := as_agent(c, writer.key::integer);
        unscanned := unscanned || array(select unscanned_git_dirs(author, used.inputs));
        select * into hidden from unnest(case when is_command then used.inputs || names else files.inputs end) i
         where is_hidden_input(author, r.agent, i) order by kind = 'name', i <> all(used.inputs) limit 1;
        if found then
            masked_views := masked_views || array(select rules_json(author.rules)
                                                   where hidden <> all(used.inputs) and is_distrusted(c, r.spec, author.agent));
            used.withheld := used.withheld || jsonb_build_object(writer.key, format(
                '%s wrote %s, which step %s used together with %s, and that is hidden from %1$s',
                author.name, writer.value, s.name, input_text(hidden)));
        end if;
    end loop;
    select coalesce(jsonb_object_agg(key, value), '{}') into used.withheld from jsonb_each(used.withheld)
     where is_distrusted(c, r.spec, key::integer);
    delete from provenance where workspace = c.workspace and lease = c.lease;
    -- While the command goes on it may read more, so its log stays with the owner.
    insert into provenance
    select c.workspace, c.lease, s.id, used.writers, case when not is_open then used.withheld end
      from cast(not (_reads ->> 'has_ended')::boolean and has_secrets(r) as boolean) is_open
     where is_open or used.writers <> '{}' or used.withheld <> '{}';
    update step set inputs = used.inputs || names || array(select i from hidden_names(c, _reads -> 'told', null) i), digests = _reads -> 'digests'
     where id = s.id returning * into s;
    return json_build_array(
        (select string_agg(value, '; ') from jsonb_each_text(used.withheld)),
        (select b64(path) from jsonb_object_keys(used.withheld) id, first_disclosed(as_agent(c, id::integer), b) path
          where b.id is not null and path is not null limit 1),
        (outdated_approval(c, s)).id is not null or needs_release(s),
        exists (select from jsonb_object_keys(used.withheld) id where agent_name(c, id::integer) = spec ->> 'subject'), masked_views,
        unscanned);
end $$;

-- Makes a request of a step's transaction. The step then waits for the decision. The title goes to the log with the
-- approval's commit, so the reason, which names what is hidden, is a comment.
create function api_hold_step(_secret bytea, _key uuid, _title text) returns json language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    number integer := (select request from request_note where key = _key and agent = c.agent);
    s step;
    b branch := transaction_of(c);
begin
    if number is null then
        s := running_step(c);
        c.head := c.head + 1;
        perform require_undisturbed(on_main(c), b);
        number := api_submit_branch(_secret, _key, b.id,
                                    _title || ' used an agent''s work together with what is hidden from that agent')::text;
        -- A person in whose name the workflow runs has not written this, and so may decide on it.
        update request set step = s.id, own_decision = (as_agent(c, c.agent)).person where workspace = c.workspace and id = number;
        perform add_note(c, r, gen_random_uuid(), 'comment', left(value, 4000) || '. Approving shows it the result.', null)
           from request r, provenance p, jsonb_each_text(p.withheld)
          where (r.workspace, r.id) = (c.workspace, number) and (p.workspace, p.lease) = (c.workspace, c.lease);
        update step set state = 'asking', request = number, staged = null where id = s.id;
    end if;
    return to_json(number);
end $$;

-- The agents that can write what a workflow's commands may read, and from whom something that those read may be hidden:
-- [name, the globs of its rules that let it]. Only those who may grant the workflow's view learn the globs.
create function narrower_writers(c caller, _spec jsonb) returns json language sql stable as $$
    select coalesce(json_agg(json_build_array(a.name, case when may_run(c, runner.agent) then globs else '{}' end) order by a.name), '[]')
      from as_agent(c, agent_of(c, _spec)) runner, agent a, as_agent(c, a.id) viewer,
           lateral (select array_agg(b64((glob).source)) as globs from unnest(a.rules)
                     where access in (level_append(), level_write()) and sees_any_in(runner, top_of(glob))) writable
     where a.workspace = c.workspace and is_distrusted(c, _spec, a.id) and not viewer.is_owner and globs is not null
       and (c.agent = runner.agent or may_run(c, runner.agent)) and _spec @? '$.steps[*] ? (@.kind == "run")'
       and (_spec @? '$.steps[*].secrets[*]' or not covers_view(viewer, runner.agent) or exists (
            select from source s where workspace = c.workspace and removed is null and in_view(runner, path, true)
                                   and not may_see_rows_of(viewer, s.id, runner.agent)))
$$;
