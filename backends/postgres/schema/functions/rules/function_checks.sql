-- The functions that a file must pass before it is committed. The client runs them, as it does other checks.

-- A function binds only what the person who wrote or approved it may write.
create function functions_over(c caller, _path bytea) returns jsonb language sql stable
    return (select jsonb_agg(jsonb_build_array(case when in_view(c, own, false) then b64(own) end, w.spec) order by own)
              from workflow w, lateral (select folder_path(on_main(c), w.folder, (c).head) || '/'::bytea || w.name) at (own)
             where w.workspace = (c).workspace and w.is_function and w.spec is not null
               and exists (select from unnest(w.globs) g where matches(g, _path, subject_of(_path, false)))
               and access_at(as_agent(c, w.granted_by), _path, false) = level_write());

create function has_functions(c caller) returns boolean language sql stable
    return exists (select from workflow where workspace = (c).workspace and is_function and spec is not null);

-- Whether a glob could match anything in a folder.
create function reaches_into(_glob glob, _folder bytea) returns boolean language sql stable
    return subject_of(_folder, true) ~ (_glob).pattern or subject_of(_folder, true) ~ any((_glob).stems);

-- Where a result brings new bytes, they are written as one more op, which is added to `ops`.
create function pass_functions(c caller, _names touched_name[], _results jsonb, inout ops jsonb, out findings finding[])
language plpgsql as $$
declare
    t touched_name;
    w caller;
    v version;
    path bytea;
    constraints jsonb;
    digest text;
    key text;
begin
    findings := '{}';
    foreach t in array _names loop
        w := tree_of(c, t);
        v := child(w, t.parent, t.name);
        continue when v.inode is null or is_folder(v.mode) or is_rule_name(t.name) or is_file(v.mode) and is_placeholder(t, v);
        path := folder_path(w, t.parent, c.head) || '/'::bytea || t.name;
        constraints := jsonb_build_object('functions', functions_over(c, path));
        -- Emacs locks a file with a symbolic link.
        continue when constraints -> 'functions' = 'null' or is_in_git(path) or v.target is not null and t.name like '.#%';
        if not is_file(v.mode) then
            findings := array_append(findings, fault(path, 'a function reads the files here, so it must be a plain one. Use cp.'));
            continue;
        end if;
        constraints := constraints || jsonb_build_object('path', b64(path));
        digest := md5(constraints::text);
        key := 'function:' || digest || ':' || bytes_key(w, v, ops);
        if not _results ? key then
            findings := findings || array[row('constraints', json_build_array(digest, constraints))::finding,
                                          subject(w, key, path, 'function', digest, v, null)];
        elsif _results -> key ? 'edit' then
            w.rules := null;
            w.op_number := 2 * jsonb_array_length(ops) + 1;
            update workspace set last_id = last_id + 1 where id = c.workspace returning last_id into w.id;
            ops := ops || jsonb_build_object('edit', jsonb_build_object('keep', 0), 'key', md5(key));
            perform op_update(w, jsonb_build_object('edit', _results -> key -> 'edit'), v.inode);
        end if;
    end loop;
end $$;
