-- How many rows this session has deleted or updated so far, in the tables that hold the rows of $1 and in
-- those that a delete there would reach. These counters know nothing of row security or of privileges.
with recursive
-- family
, child (oid) as (
    select conrelid from pg_constraint
    where contype = 'f' and confdeltype in ('c', 'n', 'd') and confrelid in (select oid from own)
)
select coalesce(pg_partition_root(oid), oid::regclass)::text, oid in (select oid from own),
    sum(pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid)),
    current_setting('track_counts')::boolean
from (select oid from child union select oid from own where exists (select from child)) reached
group by 1, 2
