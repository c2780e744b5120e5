-- Follows a `with recursive` that defines `wanted`: those types, and all that they are made of.
, used (oid) as (
    select oid from wanted
    union
    select part.oid
    from used
    join pg_type t on t.oid = used.oid
    cross join lateral (
        select t.typbasetype
        union all select t.typelem
        union all select rngsubtype from pg_range r
            where t.typcategory = 'R' and t.oid::text in (rngtypid::text, to_json(r) ->> 'rngmultitypid')
        union all select atttypid from pg_attribute where attrelid = t.typrelid and attnum > 0
    ) part (oid)
    where part.oid <> 0
), types (list) as (
    select coalesce(json_agg(json_build_object(
        'oid', t.oid::bigint,
        -- With -1, this is `bpchar` and not `character`, which would mean one character.
        'name', format_type(t.oid, -1),
        'category', t.typcategory,
        'base', t.typbasetype::bigint,
        'base_modifier', t.typtypmod,
        'base_spelled', format_type(t.typbasetype, t.typtypmod),
        'element', case when t.typcategory = 'A' then t.typelem::bigint else 0 end,
        'fields', array(
            select json_build_array(attname, atttypid::bigint) from pg_attribute
            where attrelid = t.typrelid and attnum > 0 and not attisdropped order by attnum
        ),
        -- Postgres 13 has no `rngmultitypid`.
        'bound', (
            select rngsubtype::bigint from pg_range r
            where t.typcategory = 'R' and t.oid::text in (rngtypid::text, to_json(r) ->> 'rngmultitypid')
        ),
        'is_multirange', t.typtype = 'm',
        'required', t.typnotnull,
        'has_default', t.typdefaultbin is not null,
        'own_json', t.oid >= 16384
            and exists (select from pg_cast where castsource = t.oid and casttarget = 'json'::regtype)
    )), '[]')
    from used
    join pg_type t on t.oid = used.oid
)
