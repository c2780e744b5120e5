-- oldest client: 16

-- A change to an object is pending from before the bucket is written until it is in the log. Meanwhile its branch is
-- minus its writer's lease, its commit is the latest one of that time, and its `after` has no tag.
alter table outside_change add prepared timestamptz, add is_append boolean;
