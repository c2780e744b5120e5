-- oldest client: 13

-- What it takes to undo a change whose before and after only describe it, such as the rows of a large load. It is the
-- blocks, in order, and then the tail. The tail is null if nothing is kept.
alter table outside_change add kept_blocks uuid[], add kept_tail bytea;
create index outside_change_kept on outside_change (workspace, id) where kept_tail is not null;
