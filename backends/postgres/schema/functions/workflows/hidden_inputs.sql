-- Whether what a workflow's step has read is hidden from an agent, and so whether that agent may see the step's result.

create function is_withheld(c caller, _lease bigint) returns boolean language sql stable
    return not (c).is_owner and _lease is distinct from (c).lease and exists (
        select from provenance where workspace = (c).workspace and lease = _lease and (withheld ? (c).agent::text) is not false);

create function run_with(s step) returns run language sql stable
    return (select r from run r where workspace = (s).workspace and id = (s).run);

-- Whether a view shows all that could be in a folder. No name in a table starts with a dot.
create function sees_all_in(c caller, _folder bytea, _is_table boolean) returns boolean language sql stable
    return (c).rules is null or not exists (
        select from unnest(access_signature(c, _folder)) part
         where level_of(part) = level_hide() and not (part like '%:%' and _is_table and starts_with(convert_from(name_in(rtrim(
                   ((c).rules[nullif(split_part(part, ':', 2), '')::integer]).glob.source, '/')), 'LATIN1'), '.')));

create function sees_any_in(c caller, _folder bytea) returns boolean language sql stable
    return (c).rules is null or exists (select from unnest(access_signature(c, _folder)) part where level_of(part) > level_hide());

-- The row that a path in a source is of, as the folder of its columns; or else its table, or the whole source for a query.
create function rows_scope(s source, _path bytea) returns bytea language sql stable
    return (select (s).path || convert_to(case when (s).settings ->> 'kind' = 'bucket' then rest else coalesce(
                substring(rest from '^(/[^/?.][^/?]*/[^/?.][^/?]*)(?:\.json|/[^/?]+)$'),
                regexp_replace(substring(rest from '^/[^/?.][^/?]*'), '(\.(csv|tsv|jsonl?|md|sql|parquet))+$', ''), '') end, 'LATIN1')
              from convert_from(substring(_path from length((s).path) + 1), 'LATIN1') rest);

-- Whether a view hides a row, by a rule for its file or for the folder of its columns. It agrees with `shows_row` in Python.
create function hides_row(c caller, _path bytea) returns boolean language sql stable
    return (c).rules is not null and coalesce((
        select access = level_hide() from unnest((c).rules) with ordinality r (access, glob, place),
               convert_to(regexp_replace(convert_from(_path, 'LATIN1'), '\.json$', ''), 'LATIN1') folder
         where matches(glob, _path, subject_of(_path, false)) or matches(glob, folder, subject_of(folder, true))
         order by place desc limit 1), true);

-- The folder that all of a glob's matches are in.
create function top_of(_glob glob) returns bytea language sql stable
    return (select case when rtrim(source, '/') like '%/%' then convert_to(rtrim(
                       '/' || substring(ltrim(source, '/') from '^(?:[^*?[\\/]+(?:/|$))*'), '/'), 'LATIN1') else '' end
              from convert_from((_glob).source, 'LATIN1') source);

-- Whether rules alone show that a view has all of another agent's.
create function covers_view(c caller, _agent integer) returns boolean language sql stable
    return (c).agent = _agent or not exists (
        select from agent a, unnest(a.rules) r
         where workspace = (c).workspace and id = _agent and r.access > level_hide() and not sees_all_in(c, top_of(r.glob), false));

-- Whether the caller would not find an entry that `_runner` has found. A folder's path ends in a slash.
create function hides_entry(c caller, _runner integer, _path bytea) returns boolean language sql stable
    return not in_view(c, rtrim(_path, '/'), rtrim(_path, '/') <> _path) or exists (
        select from source s, rows_scope(s, rtrim(_path, '/') || '/column') scope
         where workspace = (c).workspace and removed is null and settings ->> 'kind' <> 'bucket' and is_within(_path, s.path)
           and convert_from(substring(scope from length(s.path) + 2), 'LATIN1') like '%/%'
           and (hides_row(c, scope) or hides_row(c, scope || '.json') or not may_see_rows_of(c, s.id, _runner)));

-- Whether what a step of `_runner` read is hidden from the caller. Row security may show any two agents different rows.
create function is_hidden_input(c caller, _runner integer, _input step_input) returns boolean language plpgsql stable as $$
declare
    s source;
    scope bytea;
begin
    if _input.kind = 'rows' then
        s := source_holding(c, _input.path);
        scope := rows_scope(s, _input.path);
        return not c.is_owner and (s.id is null or not may_see_rows_of(c, s.id, _runner) or case
            when s.settings ->> 'kind' = 'bucket' then not in_view(c, _input.path, false)
            when c.agent = _runner then not sees_any_in(c, scope) and hides_row(c, _input.path)
            else not sees_all_in(c, scope, true) or _input.path = scope || '.json' and hides_row(c, _input.path)
                 and name_in(scope) <> substring(scope from length(s.path) + 2) end);
    end if;
    return not c.is_owner and case _input.kind
        when 'secret' then true
        when 'file' then not in_view(c, _input.path, false)
                      or c.rules is not null and may_have_git(c) and is_withheld_by_git(on_main(c), resolve(on_main(c), _input.path))
        when 'name' then c.agent = coalesce(_input.viewer, c.agent) and hides_entry(c, _runner, _input.path)
        when 'tree' then c.agent <> _runner and not sees_all_in(c, _input.path, false)
        when 'view' then not covers_view(c, _runner)
        when 'branch' then c.agent <> _runner and not exists (
            select from branch b where workspace = c.workspace and id = encode(_input.path, 'escape')::integer and may_enter(c, b)) end;
end $$;

create function input_text(_input step_input) returns text language sql stable
    return case (_input).kind when 'secret' then 'the secret ' || shown((_input).path)
                              when 'name' then 'the name of ' || shown((_input).path)
                              when 'view' then 'a report in .vfs on its whole view'
                              when 'branch' then 'a file of a branch'
                              else shown((_input).path) end;

-- Whether the caller may see all that a step has read, but for secrets, and is none of those from whom it is withheld.
create function may_see_result(c caller, s step) returns boolean language sql stable
    return (c).is_owner or not exists (select from provenance where step = (s).id and is_withheld(c, lease))
       and not exists (select from run_with(s) r, unnest((s).inputs) i where kind <> 'secret' and is_hidden_input(c, r.agent, i));
