-- What decides how rows get into $1.
select json_build_object(
    -- COPY refuses row security and most views, and would skip rules.
    'copyable', relkind in ('r', 'p') and not relhasrules and not row_security_active(c.oid),
    'deferrable', exists (
        select from pg_constraint where conrelid = c.oid and condeferrable and contype in ('p', 'u', 'x')
    ),
    'refers_to_itself', exists (select from pg_constraint where conrelid = c.oid and confrelid = c.oid),
    'identities', array(select attname from pg_attribute where attrelid = c.oid and attidentity <> ''),
    'defaults', (
        select coalesce(json_object_agg(
            attname, coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0))
        ), '{}')
        from pg_attribute
        join pg_type t on t.oid = atttypid
        left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attrelid = c.oid and attgenerated = '' and coalesce(adbin, typdefaultbin) is not null
    ),
    'computed', array(
        select attname from pg_attribute
        where attrelid = c.oid and attnum > 0 and relkind = 'v'
            and pg_relation_is_updatable(c.oid, false) <> 0
            and not exists (select from pg_trigger where tgrelid = c.oid)
            and not pg_column_is_updatable(c.oid, attnum, false)
    )
)
from pg_class c
where c.oid = $1::regclass
