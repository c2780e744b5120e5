-- The checks of `mountctl fsck`: the invariants that no constraint holds. Each query finds the rows that break one.

create function broken_rows(w workspace) returns table (problem text, example text) language sql stable as $$
    with recursive
    k as (select * from commit where workspace = w.id),
    ch as (select * from change where workspace = w.id),
    every_entry as (select * from entry where workspace = w.id),
    every_version as (select *, lead(born) over (partition by branch, inode order by born) as next
                        from version where workspace = w.id),
    e as (select * from every_entry where branch = 0),
    v as (select * from every_version where branch = 0),
    d as (select * from drafted where workspace = w.id),
    x as (select content, start, length, born, died, block, skip, length(data) as held
            from extent where workspace = w.id),
    reachable (inode) as (
        select 1::bigint
        union
        select below.inode from reachable r, entry below
         where below.parent = r.inode and below.workspace = w.id and below.branch = 0 and below.died is null)
    select 'the commits do not run from 1 to the head', 'head ' || w.head
      from k having count(*) <> w.head or max(number) <> w.head
    union all
    select 'a commit has no agent, lease or save', 'commit ' || k.number
      from k left join agent a on a.workspace = w.id and a.id = k.agent
             left join lease l on l.workspace = w.id and l.id = k.lease and l.agent = coalesce(k.landed_by, k.agent)
             left join k first on first.number = k.save and first.lease = k.lease and first.number <= k.number
     where a.id is null or l.id is null or first.number is null
    union all
    select 'a change has no commit or no inode', 'commit ' || ch.commit
      from ch left join k on k.number = ch.commit left join (select distinct inode from v) known using (inode)
     where k.number is null or known.inode is null and ch.branch = 0 and ch.document > 0
    union all
    select 'a version was made by no change', 'inode ' || v.inode
      from v left join (select commit, inode from ch union select commit, replaced from ch) made
                    on made.commit = v.born and made.inode = v.inode
     where v.born > 0 and made.commit is null
    union all
    select 'the versions of an inode overlap, leave a gap or lie in the future', 'inode ' || inode
      from every_version where branch >= 0 and next is not null and died is distinct from next or died <= born
                or greatest(born, died) > w.head or written > born or greatest(inode, content, document) > w.last_id
    union all
    select 'the root is missing', 'inode 1'
     where not exists (select from v where inode = 1 and died is null and is_folder(mode))
    union all
    select 'a link count differs from the number of names', 'inode ' || inode
      from (select inode, nlink, mode from v where died is null and inode <> 1) live
      full join (select inode, count(*) as names from e where died is null group by inode) named using (inode)
     where nlink is distinct from names or is_folder(mode) and names > 1
    union all
    select 'an entry is not in a live folder', 'inode ' || e.inode
      from e left join v on v.inode = e.parent and v.died is null and is_folder(v.mode)
     where e.died is null and v.inode is null
    union all
    select 'an inode cannot be reached from the root', 'inode ' || inode
      from (select inode from v where died is null except select inode from reachable) lost
    union all
    select 'a document has two live inodes', 'document ' || document
      from every_version where died is null and branch >= 0 group by branch, document having count(*) > 1
    union all
    select 'extents overlap', 'content ' || content
      from (select content, start, lag(start + length) over (partition by content order by start) as reached
              from x where died is null) runs
     where reached > start
    union all
    select 'an extent reaches past the end of its file', 'inode ' || v.inode
      from every_version v join x on x.content = v.content and x.died is null
     where v.died is null and not v.borrowed and v.branch >= 0 and x.start + x.length > v.size
    union all
    select 'an extent belongs to no version, or its bytes are missing', 'content ' || x.content
      from x left join block b on b.workspace = w.id and b.id = x.block
             left join (select distinct content from every_version) known using (content)
     where known.content is null or x.died <= x.born or x.born > w.head
        or (case when x.block is null then x.held = x.length and x.skip is null
                 else x.skip + x.length <= b.size and b.used and not b.doomed end) is not true
    union all
    select 'what is kept with a change to a source is missing', 'commit ' || o.commit
      from outside_change o cross join unnest(o.kept_blocks) k left join block b on b.workspace = w.id and b.id = k
     where o.workspace = w.id and (b.used and not b.doomed) is not true
    union all
    select 'a file of the present has been forgotten', 'inode ' || inode from v where died is null and forgotten
    union all
    select 'a branch''s rows and its list of drafted inodes differ', 'inode ' || inode
      from (select distinct branch, inode from every_version where branch > 0
            union select branch, inode from every_entry where branch <> 0) held
      full join d using (branch, inode)
     where held.inode is null or d.inode is null
    union all
    select 'a drafted inode belongs to no branch or waiting request', 'inode ' || d.inode
      from d left join branch b on b.workspace = w.id and b.id = d.branch
             left join request r on r.workspace = w.id and r.id = d.request and is_pending(r)
     where b.id is null or (b.kind = 'proposals') <> (r.id is not null)
    union all
    select 'an undo is on record for what its commit did not change', 'commit ' || r.commit
      from reversal r left join (select distinct commit, document from ch) made on made.commit = r.commit and made.document = r.through
     where r.workspace = w.id and (made.commit is null or isempty(r.commits) or upper(r.commits) > r.commit)
    union all
    select 'a source and the inode that shows it differ', 'source ' || id
      from (select id from source where workspace = w.id and removed is null) attached
      full join (select source as id from v where died is null and source is not null) shown using (id)
     where attached.id is null or shown.id is null
    union all
    select 'two held locks exclude each other', 'inode ' || a.inode
      from lock a join lock b on b.workspace = a.workspace and b.inode = a.inode and b.id > a.id
     where a.workspace = w.id and not a.waiting and not b.waiting and locks_conflict(a, b)
    union all
    select 'a conflict record has lost a side', 'conflict ' || f.save
      from conflict f left join every_version v on v.inode = f.their_inode and v.born = f.their_version
     where f.workspace = w.id and v.inode is null
    union all
    select 'the rules in force are not those of the rule files, which saving the file again mends', shown(name)
      from (select folder, name from rule_file where workspace = w.id) kept
      full join (select parent as folder, name from e join v using (inode)
                  where e.died is null and v.died is null and is_file(mode) and is_rule_name(name)
                    and name <> 'ONTOLOGY.yaml') there using (folder, name)
     where kept.folder is null or there.folder is null
    union all
    select 'a base''s table differs from its records, which saving the record again mends', shown(name)
      from (select folder, name, content, written from record where workspace = w.id) kept
      full join (select parent as folder, e.name, content, written
                   from e join v using (inode) join rule_file b on (b.workspace, b.folder, b.name) = (w.id, parent, 'BASE.yaml')
                  where e.died is null and v.died is null and size > 0 and spec is not null and is_record_name(e.name)
                ) there using (folder, name, content, written)
     where kept.folder is null or there.folder is null
    union all
    select 'a file is neither indexed nor about to be, which mountctl index rebuild mends', 'inode ' || v.inode
      from v left join indexed i on (i.workspace, i.inode, i.content, i.written) = (w.id, v.inode, v.content, v.written)
             left join unindexed u on u.workspace = w.id and u.inode = v.inode
     where v.died is null and is_file(v.mode) and v.size > 0 and not v.forgotten and i.id is null and u.inode is null
       and v.born <= (select followed from search_index where workspace = w.id)
    union all
    select 'the index miscounts its passages, which mountctl index rebuild mends', 'it says ' || s.passages
      from search_index s, (select count(*) as passages, coalesce(sum(cardinality(words)), 0) as words from passage p
                              join indexed i on i.workspace = w.id and i.id = p.file where p.workspace = w.id) counted
     where s.workspace = w.id and (s.passages, s.words) <> (counted.passages, counted.words)
$$;

-- [problem, how many, an example]. Just after an import or a restore the planner takes the tables for tiny, and only a
-- hash join is then sure to take linear time.
create function admin_check_rows(_workspace text) returns json language sql stable
    set enable_nestloop = off set enable_mergejoin = off set jit = off
    return (select coalesce(json_agg(json_build_array(problem, found, example)), '[]')
              from (select problem, count(*) as found, min(example) as example
                      from workspace w, broken_rows(w) where w.name = _workspace group by problem) each_problem);

-- The blocks that any version or undo needs, as [block, a path that was written with it].
create function admin_used_blocks(_workspace text) returns json language sql stable
    set enable_nestloop = off set enable_mergejoin = off set jit = off
    return (select coalesce(json_agg(json_build_array(json_build_array(b.id, b.size, b.checksum), b64(coalesce(used.path, (
                       select path from change where workspace = w.id and commit = used.born
                          and kind in ('create', 'write', 'append')
                        order by (inode = used.content) desc limit 1))))), '[]')
              from workspace w
              join (select workspace, block, min(born) as born, min(content) as content, null::bytea as path from extent
                     where block is not null group by workspace, block
                    union all
                    select workspace, unnest(kept_blocks), commit, null, path from outside_change
                     where kept_tail is not null) used on used.workspace = w.id
              join block b on b.workspace = w.id and b.id = used.block
             where w.name = _workspace);
