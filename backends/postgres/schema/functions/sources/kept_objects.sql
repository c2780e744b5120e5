-- What a purge takes of the content that is kept with changes to objects.

-- The `heir` of the note that starts an object's tail, which vfs/sources/buckets/kept.py writes.
create function heir_of(_tail bytea) returns bytea language sql immutable
    return case when substring(_tail for 9) = '{"heir":"' then
        decode(substring(encode(substring(_tail for 6000), 'escape') from '^\{"heir":"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"'),
               'base64') end;

-- The changes whose content led to a path, under an earlier name or as a temporary copy.
create function changes_leading_to(c caller, _path bytea) returns setof bigint language sql stable as $$
    with recursive handed as materialized (
        select path, commit, heir_of(kept_tail) as heir from outside_change
         where workspace = c.workspace and kept_tail is not null and heir_of(kept_tail) is not null
    ), names (path, until) as (
        select path, commit from handed
         where is_within(heir, _path) or heir || name_in(_path) = _path
        union
        select h.path, h.commit from names n join handed h on h.heir = n.path and h.commit <= n.until)
    select o.id from outside_change o join (select path, max(until) as until from names group by path) n using (path)
     where o.workspace = c.workspace and o.kept_tail is not null and o.commit <= n.until
$$;
