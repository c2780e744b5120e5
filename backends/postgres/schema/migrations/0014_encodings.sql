-- oldest client: 14

-- What text is read in if it has no byte order mark and is not UTF-8. With null, such text is refused.
alter table workspace add encoding text;

-- The workspace's encoding when the bytes were read, or '' for none. Null if they read the same under any.
alter table indexed add encoding text;

-- These bytes are a record's or a rule file's, from when encodings were guessed, and may not be UTF-8. They are read as
-- they were then. The flag goes with the bytes: only an append of ASCII keeps it.
alter table version add legacy_text boolean not null default false;

-- It also refuses a NUL, and so UTF-16.
create function pg_temp.is_utf8(_data bytea) returns boolean language plpgsql as $$
begin
    return convert_from(_data, 'UTF8') is not null;
exception when character_not_in_repertoire then
    return false;
end $$;

-- Past versions too, which undo can bring back. Bytes that are in the store cannot be looked at here.
with named as (select workspace, inode, parent, convert_from(name, 'LATIN1') as name from entry),
     bases as (select distinct workspace, parent from named where name = 'BASE.yaml')
update version v set legacy_text = true
 where (workspace, inode) in (
        select workspace, inode from named
         where name ~ '^(BASE\.yaml|POLICY\.md|SKILL\.md|ONTOLOGY\.yaml)$|\.(workflow|function)\.yaml$'
            or name ~* '\.md$' and (workspace, parent) in (select * from bases))
   and size between 1 and 1 << 20
   and (select bool_or(data is null) or not pg_temp.is_utf8(string_agg(data, '' order by start))
          from (select start, data from extent x
                 where x.workspace = v.workspace and x.content = v.content and x.born <= v.written and x.died is null
                 union all
                select start, data from extent x
                 where x.workspace = v.workspace and x.content = v.content and x.born <= v.written and x.died > v.written) own);

drop function pg_temp.is_utf8;

-- They guessed for search too, and kept UTF-16 from grep. What may have been read so is read again.
update indexed i set encoding = 'unknown'
 where inode is not null and (label is null or exists (
    select from passage where file = i.id and (octet_length(text) > length(text) or not i.is_text and text <> '')));
insert into unindexed (workspace, inode, commit)
select distinct workspace, inode, 0 from indexed where encoding is not null
on conflict do nothing;
update indexed i set digest = gen_random_uuid()
 where source is not null and exists (select from passage where file = i.id and octet_length(text) > length(text));
