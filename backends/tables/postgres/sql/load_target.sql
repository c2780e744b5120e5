-- What decides how rows get into $1.
with recursive
-- family
select json_build_object(
    -- COPY refuses row security and most views, and would skip rules.
    'copyable', relkind in ('r', 'p') and not relhasrules and not row_security_active(c.oid),
    'deferrable', exists (
        select from pg_constraint where conrelid = c.oid and condeferrable and contype in ('p', 'u', 'x')
    ),
    'refers_to_itself', exists (select from pg_constraint where conrelid = c.oid and confrelid = c.oid),
    'identities', array(select attname from pg_attribute where attrelid = c.oid and attidentity <> ''),
    -- Each as SQL.
    'defaults', (
        select coalesce(json_object_agg(
            attname, coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0))
        ), '{}')
        from pg_attribute
        join pg_type t on t.oid = atttypid
        left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attrelid = c.oid and attgenerated = '' and coalesce(adbin, typdefaultbin) is not null
    ),
    -- Likewise, where the role may use the sequence itself.
    'next_identities', (
        select coalesce(json_object_agg(attname, format('nextval(%L)', sequence)), '{}')
        from (select attname, pg_get_serial_sequence(c.oid::regclass::text, attname) as sequence from pg_attribute
              where attrelid = c.oid and attidentity <> '' and not attisdropped offset 0) identities
        where has_sequence_privilege(sequence, 'usage, update')
    ),
    -- Whether its rows can be told apart by where they are stored.
    'has_places', relkind in ('r', 'p') and has_table_privilege(c.oid, 'select'),
    'is_secured', row_security_active(c.oid),
    'may_stage', has_database_privilege(current_database(), 'temporary'),
    'has_rules', exists (select from pg_rewrite where ev_class in (select oid from own) and ev_type <> '1'),
    'has_children', relkind = 'r' and relhassubclass,
    -- Whether a rule, or a row's trigger before or instead of an insert, could keep it from being reported.
    'intercepts', exists (select from pg_rewrite where ev_class in (select oid from own) and ev_type = '3')
        or exists (select from pg_trigger where tgrelid in (select oid from own) and tgtype & 5 = 5 and tgtype & 66 <> 0),
    -- A view's columns that cannot be written.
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
