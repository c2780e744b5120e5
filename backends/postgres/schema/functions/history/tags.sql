-- Names for commits: tags, and times.

create function api_put_tag(_secret bytea, _name text, _commit bigint) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
    named bigint;
begin
    perform require_unpaused(c), require_label(_name), require_commit(c, _commit);
    -- A tag keeps gc from what it names, which is not for an agent that may only read to decide.
    if c.rules is not null and not may_add_beneath(c, '') then
        perform refuse_write(c, '', level_read());
    end if;
    select commit into named from tag where workspace = c.workspace and name = _name;
    if not found then
        insert into tag (workspace, name, commit, agent) values (c.workspace, _name, _commit, c.agent);
        perform audit(c, 'tag', format('added %s at commit %s', _name, _commit));
    elsif named <> _commit then
        perform fail('EEXIST', format('The tag %s already names commit %s. Choose another name, or remove it first.',
                                      _name, named));
    end if;
end $$;

create function api_remove_tag(_secret bytea, _name text) returns void language plpgsql as $$
declare
    c caller := authenticate_locked(_secret);
begin
    perform require_unpaused(c);
    delete from tag where workspace = c.workspace and name = _name and (c.is_owner or agent = c.agent);
    if not found then
        perform fail('ENOENT', format('There is no tag %s that you may remove. See mountctl tag.', _name));
    end if;
    perform audit(c, 'tag', 'removed ' || _name);
end $$;

-- All, or the one with a name: [name, commit, agent, made]
create function api_tags(_secret bytea, _name text) returns json language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
begin
    return (select coalesce(json_agg(json_build_array(name, commit, agent_name(c, agent), created) order by commit, name), '[]')
              from tag where workspace = c.workspace and name = coalesce(_name, name));
end $$;

-- The last commit that was made by a time, or by so many seconds ago on the database's clock. Commits get
-- their times under the workspace's lock, so these rise with their numbers.
create function api_commit_at(_secret bytea, _time timestamptz, _ago double precision) returns json
language plpgsql stable as $$
declare
    c caller := authenticate(_secret);
    moment timestamptz := coalesce(_time, clock_timestamp() - make_interval(secs => _ago));
    low bigint := 0;
    high bigint := c.head;
    middle bigint;
begin
    while low < high loop
        middle := (low + high + 1) / 2;
        if (select time <= moment from commit where workspace = c.workspace and number = middle) then
            low := middle;
        else
            high := middle - 1;
        end if;
    end loop;
    return to_json(low);
end $$;
