-- How many rows this session has inserted and updated so far, in each table that a row of $1 could be routed to:
-- those that hold its rows, and any other with most of its columns.
with recursive
-- family
, names as (select attname from pg_attribute where attrelid = $1::regclass and attnum > 0 and not attisdropped)
, written as materialized (
    select oid, pg_stat_get_xact_tuples_inserted(oid) as inserted, pg_stat_get_xact_tuples_updated(oid) as updated
    from pg_class
    where relkind = 'r' and relpersistence <> 't' and relnamespace <> 'pg_catalog'::regnamespace
)
select oid, oid in (select oid from own), inserted, updated
from written w
where case when inserted + updated = 0 then false else oid in (select oid from own)
    or 2 * (select count(*) from pg_attribute join names using (attname) where attrelid = w.oid) > (select count(*) from names)
end
