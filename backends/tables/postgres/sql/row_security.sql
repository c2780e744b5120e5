-- What decides which rows of $1 the current role may read.
select json_build_object(
    'name', relname,
    'is_table', relkind in ('r', 'p'),
    'is_active', row_security_active(c.oid),
    'policies', (
        select coalesce(json_agg(json_build_array(polpermissive, pg_get_expr(polqual, polrelid))), '[]')
        from pg_policy
        where polrelid = c.oid and polcmd in ('r', '*') and polqual is not null
            and exists (select from unnest(polroles) r where case when r = 0 then true else pg_has_role(r, 'usage') end)
    ),
    -- The low bits of tgtype are 1 for each row, 2 before, and 4 insert.
    'rewrites_inserts', exists (select from pg_trigger where tgrelid = c.oid and tgtype & 7 = 7 and tgenabled <> 'D'),
    'defaults', (
        select coalesce(json_object_agg(
            attname, coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0), 'null')
        ), '{}')
        from pg_attribute
        join pg_type t on t.oid = atttypid
        left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attrelid = c.oid and attnum > 0 and attgenerated = '' and attidentity = ''
    )
)
from pg_class c
where c.oid = $1::regclass
