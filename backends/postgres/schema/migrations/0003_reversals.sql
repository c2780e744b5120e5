-- oldest client: 3

-- Says that a commit took back some earlier commits' changes to one document, or to one row of a source. A change is
-- undone while a reversal names it whose own commit is not undone.
create table reversal (
    workspace integer not null references workspace on delete cascade,
    id bigint generated always as identity,
    commit bigint not null,
    branch integer not null,
    document bigint not null,
    -- A row's path, whose document is minus its source's id. Empty for anything else.
    path bytea not null default '',
    -- It starts at a commit that changed the document.
    commits int8multirange not null,
    -- The document that the commit changed: the same one, or the file that had taken its place.
    through bigint not null,
    -- The commit did nothing else to the document. The merge of a branch may have.
    exact boolean not null default true,
    -- Set until it has reached main from a branch or a proposal: the last commit of main that it saw.
    base bigint,
    primary key (id)
);
create index reversal_document on reversal (document, workspace, sha256(path), commit);
create index reversal_through on reversal (through, workspace) where through <> document;
create index reversal_waiting on reversal (branch, workspace) where base is not null;

-- Format 1 kept no such record. Its undos and restores are change sets, whose first step is a guard that changes nothing.
-- One that was given no message has a label that says what it selected.
with change_set as (
    select k.*, regexp_match(message, '^Undo(?: commit (\d{1,18}))?(?: run (\d{1,18}))?(?: the changes by (\S+))?'
                                      '(?: after commit (\d{1,18}))?(?: up to commit (\d{1,18}))?$') as undo,
           substring(message from '^Restore /.* to commit (\d{1,18})$')::bigint as restored
      from commit k
     where save = number and request is null
       and (select min(step) from change where workspace = k.workspace and commit = k.number) > 1
), changed as (
    select u.workspace, u.number, u.branch, u.undo, u.restored, ch.document, ch.row_path, v.content, v.written,
           coalesce(u.undo[1], u.undo[2], u.undo[3]) is not null as is_labelled,
           case when u.branch <> 0 then least(u.number, (select forked_at from branch where workspace = u.workspace and id = u.branch)) end as base
      from change_set u
     cross join lateral (select document, case when document < 0 then path else '' end as row_path, max(inode) as inode
                           from change where workspace = u.workspace and commit = u.number group by 1, 2) ch
      left join version v on v.workspace = u.workspace and v.branch = u.branch and v.inode = ch.inode and v.born = u.number
     where u.branch = 0 or u.number > (select forked_at from branch where workspace = u.workspace and id = u.branch)
), bounded as (
    -- With another message, it is known by its result: the very bytes of an earlier version.
    select x.*, coalesce(x.restored, case when not is_labelled and x.written < x.number then (
               select max(ch.commit) from change ch, version v
                where ch.document = x.document and ch.workspace = x.workspace and ch.commit >= x.written and ch.commit < x.number
                  and ch.branch = 0 and ch.kind <> 'remove' and v.workspace = x.workspace and v.branch = 0 and v.inode = ch.inode
                  and v.born = ch.commit and (v.content, v.written) = (x.content, x.written)) end) as went_back_to
      from changed x
)
insert into reversal (workspace, commit, branch, document, path, commits, through, base)
select x.workspace, x.number, x.branch, x.document, x.row_path, range_agg(int8range(k.number, k.number, '[]')), x.document, x.base
  from bounded x
  join change ch on ch.document = x.document and ch.workspace = x.workspace and ch.commit < x.number and not ch.aside
                and (x.document > 0 or ch.path = x.row_path)
                and (ch.branch = 0 and ch.commit <= coalesce(x.base, x.number) or ch.branch = x.branch and ch.commit > x.base)
  join commit k on k.workspace = ch.workspace and k.number = ch.commit
 where case when x.is_labelled then
           k.number between coalesce(x.undo[4]::bigint, 0) + 1 and coalesce(x.undo[5]::bigint, x.number)
           and (x.undo[1] is null or k.save = (select save from commit where workspace = x.workspace and number = x.undo[1]::bigint))
           and (x.undo[2] is null or x.undo[2]::bigint in (k.lease, (select lease from request where workspace = x.workspace and id = k.request)))
           and (x.undo[3] is null or exists (select from agent a where a.workspace = x.workspace and a.name = x.undo[3]
                                                                   and (a.id = k.agent or a.id = any(ch.writers))))
       -- Going back to a version's bytes need not take back a new name or mode.
       else k.number > x.went_back_to and (ch.kind <> 'rename' or ch.replaced is not null)
            and (ch.kind <> 'set' or x.restored is not null) end
 group by x.workspace, x.number, x.branch, x.document, x.row_path, x.base;
