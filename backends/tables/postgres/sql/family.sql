-- Follows a `with recursive`: $1, and the children, partitions and underlying tables that hold its rows.
own (oid) as (
    select $1::regclass::oid
    union
    select part.oid
    from own
    cross join lateral (
        select inhrelid from pg_inherits where inhparent = own.oid
        union all
        select d.refobjid
        from pg_rewrite r
        join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
        where r.ev_class = own.oid and r.ev_type = '1' and d.refclassid = 'pg_class'::regclass
    ) part (oid)
)
