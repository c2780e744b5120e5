-- Making hide rules follow moves: a commit that moves what an anchored one names adds the rule for the new path.
-- Globs are built here as `compile_glob` in vfs/core/access/globs.py builds them, and must match the same paths.

create type path_move as (old_path bytea, new_path bytea, is_folder boolean, is_temporary boolean);

-- One way in which a rule applied to what was moved.
create type moved_glob as (
    glob glob,
    -- The names between the moved path and the glob's next wildcard, each after a slash.
    plain_rest bytea,
    -- Whether the rule itself applies in the same way at the new path.
    still_matches boolean
);

create function is_anchored_hide(_access smallint, _glob glob) returns boolean language sql immutable
    return _access = level_hide() and (_glob).stems[1] = '^/$';

create function note_anchored_hides(c caller) returns void language sql as $$
    update workspace set has_anchored_hides = exists (
        select from (select given from agent where workspace = c.workspace and removed is null
                     union all
                     select rules from rule_group where workspace = c.workspace) views (rules), unnest(rules) r
         where is_anchored_hide(r.access, r.glob))
     where id = c.workspace
$$;

create function literal_regex(_path bytea) returns text language sql stable
    return (select coalesce(string_agg(case when letter collate "C" ~ '[/A-Za-z0-9]' then letter
                                            else '\u' || lpad(to_hex(ascii(letter)), 4, '0') end, '' order by n), '')
              from string_to_table(convert_from(_path, 'LATIN1'), null) with ordinality letters (letter, n));

create function literal_glob(_path bytea) returns text language sql stable
    return regexp_replace(regexp_replace(convert_from(_path, 'LATIN1'), '([*?[{\\])', '\\\1', 'g'), '([ \t\r\n])$', '[\1]');

-- The stems of the folders above a path.
create function literal_stems(_path bytea) returns text[] language sql stable
    return array(select '^' || literal_regex(substring(_path for n)) || '$'
                   from generate_series(1, length(_path)) n where get_byte(_path, n - 1) = 47 order by n);

-- The glob of a hide rule for one path, and for its editors' backups.
create function hiding_glob(_path bytea, _folders_only boolean) returns glob language sql stable
    return row(
        convert_to(literal_glob(_path) || case when _folders_only then '/' else '' end, 'LATIN1'), name_in(_path),
        format(case when _folders_only then '^%s/%s/' else
                   '^%s/(?:%s(?:/|$)|(?:(?:\.#|[.#])?%2$s(?:~|#|\.~[0-9]+~|\.un~|\.sw[a-px]x?|___jb_(?:old|tmp)___'
                   '|\.(?:bak|orig|rej|old|save|tmp|kate-swp)(?:\.[^/]*)?)|\.#%2$s)$)' end,
               literal_regex(folder_of(_path)), literal_regex(name_in(_path))),
        literal_stems(_path))::glob;

-- The globs that match, after a move, what an anchored glob matched of the moved file or folder.
create function globs_after(g glob, m path_move) returns setof moved_glob language plpgsql stable as $$
declare
    any_folders constant text := '(?:/[^/]+)*';
    source text := convert_from(g.source, 'LATIN1');
    old_subject text := subject_of(m.old_path, m.is_folder);
    new_subject text := subject_of(m.new_path, m.is_folder);
    -- For each stem, what the glob has after it.
    rests text[] := '{}';
    names text[] := array_remove(string_to_array(source, '/'), '');
    last_name text := names[cardinality(names)];
    cut integer;
    head text;
begin
    if old_subject ~ g.pattern then
        -- What leaves a hidden folder is published, and `folder/*` is a way to write such a folder. A temporary file
        -- that a wildcard happens to match is only the next version of the file whose name it takes.
        if subject_of(folder_of(m.old_path), true) !~ g.pattern and last_name !~ '^\*+$'
           and not (m.is_temporary and last_name <> literal_glob(name_in(m.old_path))) then
            return next row(hiding_glob(m.new_path, source like '%/'), '', new_subject ~ g.pattern)::moved_glob;
        end if;
        return;
    elsif not m.is_folder then
        return;
    end if;
    for n in 1 .. cardinality(names) loop
        continue when names[n] = '**' and n < cardinality(names);
        rests := rests || (case when names[n - 1] = '**' and names[n] <> '**' then '/**/' else '/' end
                           || array_to_string(names[n:], '/') || case when source like '%/' then '/' else '' end);
    end loop;
    for k in 1 .. cardinality(g.stems) loop
        continue when old_subject !~ g.stems[k];
        -- The pattern and the later stems all start with this stem, less its `/$`.
        cut := length(g.stems[k]) - 1;
        head := '^' || literal_regex(m.new_path) || case when rests[k] ~ '^/\*\*(/|$)' then any_folders else '' end;
        return next row(
            row(convert_to(literal_glob(m.new_path) || rests[k], 'LATIN1'), m.new_path, head || substr(g.pattern, cut),
                literal_stems(m.new_path) || array(select head || substr(stem, cut) from unnest(g.stems[k:]) stem))::glob,
            convert_to(substring(rests[k] from '^(?:/[^/*?[\\]+(?=/|$))*'), 'LATIN1'),
            new_subject ~ g.stems[k])::moved_glob;
    end loop;
end $$;

-- Whether a rule after the one at `_position` shows all that is at a path, be that a file or a folder.
create function is_overruled(_rules rule[], _position integer, _path bytea, _is_folder boolean) returns boolean
language sql stable
    return exists (select from unnest(_rules[_position + 1:]) r
                    where r.access > level_hide() and (matches(r.glob, _path, subject_of(_path, _is_folder))
                                            or (r.glob).source = ((_rules[_position]).glob).source));

-- Whether a later rule could show something of what was moved at its new path, and did not at the old.
create function is_opened_by_move(_rules rule[], _position integer, m path_move) returns boolean language sql stable
    return exists (select from unnest(_rules[_position + 1:]) r, unnest((r.glob).pattern || (r.glob).stems) regex
                    where r.access > level_hide() and subject_of((m).new_path, (m).is_folder) ~ regex
                      and subject_of((m).old_path, (m).is_folder) !~ regex);

-- The rules to add at the end of a view, where no other can overrule them, and for each the glob that it follows.
-- `_before` is the view before the commit, and `_now` has what its groups have gained since.
create function hides_to_add(_before rule[], _now rule[], _moves path_move[])
returns table (added glob, followed bytea, path bytea) language sql stable as $$
    select distinct on ((after.glob).source) after.glob, (r.glob).source, m.new_path
      from (select * from unnest(_before) with ordinality r (access, glob, n)
             where is_anchored_hide(access, glob) offset 0) r,
           unnest(_moves) m, globs_after(r.glob, m) after
     where not is_overruled(_before, r.n::integer, m.old_path || after.plain_rest, m.is_folder and after.plain_rest = '')
       and (not after.still_matches or is_opened_by_move(_before, r.n::integer, m))
       -- A rule that the view had for the new path keeps its exceptions, so moving back restores what was shown.
       and not exists (select from unnest(_before) with ordinality had (access, glob, n)
                        where had.access = level_hide() and (had.glob).source = (after.glob).source
                          and not is_overruled(_before, had.n::integer, m.new_path || after.plain_rest, m.is_folder))
       and not exists (select from unnest(_now) with ordinality has (access, glob, n)
                        where has.access = level_hide() and (has.glob).source = (after.glob).source
                          and not is_overruled(_now, has.n::integer, m.new_path || after.plain_rest, m.is_folder)
                          and not is_opened_by_move(_now, has.n::integer, m))
     order by (after.glob).source, r.n
$$;

-- What this commit has moved on main, from where it was before the commit to where it is after. So a name that it
-- only passed through does not count.
create function moves_in_commit(c caller) returns path_move[] language sql stable
    return array(
        select row(was.path, now.path, is_folder(v.mode), is_file(v.mode) and exists (
                   select from change where document = v.document and workspace = (c).workspace and inode = v.inode
                                        and commit >= (c).save and kind = 'create'))::path_move
          from (select distinct inode from change
                 where workspace = (c).workspace and commit = (c).head and kind = 'rename' and branch = 0) moved,
               version_at(c, moved.inode, (c).head - 1) old, live_version(c, moved.inode) v,
               lateral (select path from names_of(c, old, (c).head - 1)
                        except select path from names_of(c, v, (c).head)) was,
               lateral (select path from names_of(c, v, (c).head)
                        except select path from names_of(c, old, (c).head - 1)) now);

-- `a.rules`, but local rules, whose files are not in the tree, can be told from hide rules.
create function rules_to_follow(a agent) returns rule[] language sql stable
    return array(select case when r.access > level_hide()
                               or (r.glob).source in (select (glob).source from expanded_rules(a) where access = level_hide())
                             then r else row(level_local(), r.glob)::rule end from unnest((a).rules) r);

-- Adds to an agent's or a group's own rules, and tells the audit trail.
create function add_moved_hides(c caller, _holder text, _before rule[], _now rule[], _moves path_move[],
                             inout own rule[], inout moved_hides jsonb) language plpgsql as $$
declare
    hide record;
    others rule[];
begin
    for hide in select * from hides_to_add(_before, _now, _moves) loop
        if length((hide.added).source) > 1024 or regexp_count(convert_from((hide.added).source, 'LATIN1'), '[*?[]') > 32 then
            perform fail('ENAMETOOLONG', 'Not moved: a hide rule must follow this move, and the new path is too long '
                                         'for a rule, or has too many of * ? [. Use a simpler path.');
        end if;
        others := array(select r from unnest(own) r where (r.access, (r.glob).source) <> (level_hide(), (hide.added).source));
        moved_hides := moved_hides || jsonb_build_object(b64((hide.added).source), jsonb_build_array(
            c.head, b64(hide.followed), cardinality(others) < cardinality(own)));
        own := others || row(level_hide(), hide.added)::rule;
        perform audit(c, 'view', format('%s: added hide:%s, since commit %s moved what hide:%s names', _holder,
                                        shown((hide.added).source), c.head, shown(hide.followed)), hide.path);
    end loop;
end $$;

-- A group gains the rule, so that later members have it. An agent gains it too unless that is enough.
create function keep_moved_hidden(c caller, _moves path_move[]) returns void language plpgsql as $$
declare
    g rule_group;
    a agent;
    followed record;
begin
    if _moves = '{}' then
        return;
    end if;
    for g in select * from rule_group where workspace = c.workspace order by name loop
        followed := add_moved_hides(c, 'group ' || g.name, g.rules, g.rules, _moves, g.rules, g.moved_hides);
        update rule_group set rules = followed.own, moved_hides = followed.moved_hides
         where workspace = c.workspace and name = g.name and moved_hides <> followed.moved_hides;
    end loop;
    for a in select * from agent where workspace = c.workspace and removed is null
                and exists (select from unnest(rules) r where is_anchored_hide(r.access, r.glob)) order by id loop
        followed := add_moved_hides(c, a.name, rules_to_follow(a), view_of(a), _moves, a.given, a.moved_hides);
        a.given := followed.own;
        continue when view_of(a) = a.rules;
        if cardinality(view_of(a)) > 200 then
            perform fail('EPERM', format('Not moved: a hide rule must follow this move, and %s would have over 200 rules. '
                                         'Ask the owner to drop some with mountctl agent set.', a.name));
        end if;
        update agent set given = a.given, rules = view_of(a), moved_hides = followed.moved_hides,
                         view_number = view_number + 1, view_since = c.head
         where workspace = c.workspace and id = a.id;
        perform pg_notify(c.channel, 'leases');
    end loop;
end $$;

create function is_last_hide(_rules rule[], _position integer) returns boolean language sql immutable
    return not exists (select from unnest(_rules[_position + 1:]) r
                        where r.access = level_hide() and (r.glob).source = ((_rules[_position]).glob).source);

-- Of the rules that moves added, those whose glob `_wanted` does not mention. To repeat an overruled hide rule is no mention.
create function unmentioned_hides(_rules rule[], _moved_hides jsonb, _wanted rule[]) returns rule[] language sql stable
    return array(select row(access, glob)::rule from unnest(_rules) with ordinality r (access, glob, n)
                  where access = level_hide() and _moved_hides ? b64((glob).source) and is_last_hide(_rules, n::integer)
                    and not exists (select from unnest(_wanted) w
                                     where (w.glob).source = (r.glob).source and w.access > level_group()
                                       and (w.access <> level_hide() or _moved_hides -> b64((r.glob).source) -> 2 = 'false')));

-- The part of `_moved_hides` that is about these rules.
create function moved_hides_of(_rules rule[], _moved_hides jsonb) returns jsonb language sql stable
    return (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(_moved_hides)
             where key in (select b64((r.glob).source) from unnest(_rules) r where r.access = level_hide()));

-- Gives an agent new rules, and keeps what moves added to its own, and to those of the groups that it leaves.
create function with_moved_hides(a agent, _wanted rule[]) returns agent language plpgsql stable as $$
declare
    kept rule[] := unmentioned_hides(a.given, a.moved_hides, _wanted);
    g rule_group;
begin
    for g in select * from rule_group where workspace = a.workspace and name in (
                 select shown((glob).source) from unnest(a.given) where access = level_group()
                 except select shown((glob).source) from unnest(_wanted) where access = level_group()) order by name loop
        kept := kept || unmentioned_hides(g.rules, g.moved_hides, _wanted || kept);
        a.moved_hides := g.moved_hides || a.moved_hides;
    end loop;
    a.given := _wanted || kept;
    a.moved_hides := moved_hides_of(kept, a.moved_hides);
    return a;
end $$;

-- Whether an agent may read one of its own rules. One that a move added names what is hidden, and so is kept from it,
-- unless its owner had given it too.
create function is_told_rule(a agent, _glob glob, _group text) returns boolean language plpgsql stable as $$
declare
    move jsonb := case when _group is null then a.moved_hides
                       else (select moved_hides from rule_group where workspace = a.workspace and name = _group)
                  end -> b64(_glob.source);
begin
    return move is null or move -> 2 = 'true';
end $$;

create function reaches_source(c caller, _glob glob) returns boolean language sql stable
    return exists (select from source where workspace = (c).workspace and removed is null
                                        and subject_of(path, true) ~ any((_glob).stems));

-- Each is [agent, group, glob, commit, the glob that it followed, whether it had been overruled], in its view's order.
-- Only the owner is told.
create function api_moved_hides(_secret bytea) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(agent, grouped, b64((r.glob).source), move -> 0, move -> 1, move -> 2)
                                     order by agent, grouped, r.n), '[]')
              from (select name, null, given, moved_hides from agent
                     where workspace = c.workspace and removed is null and c.is_owner
                    union all
                    select null, name, rules, moved_hides from rule_group
                     where workspace = c.workspace and c.is_owner) views (agent, grouped, rules, moved_hides),
                   unnest(rules) with ordinality r (access, glob, n), jsonb_extract_path(moved_hides, b64((r.glob).source)) move
             where r.access = level_hide() and move is not null and is_last_hide(rules, r.n::integer));
end $$;
