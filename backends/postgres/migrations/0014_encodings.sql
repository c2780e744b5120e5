-- oldest client: 14

-- What text is read in if it has no byte order mark and is not UTF-8. With null, such text is refused.
-- An inherited one was set here and by no person, so it serves stored files and never a load.
alter table workspace add encoding text, add encoding_is_inherited boolean not null default false;

-- The workspace's encoding when the bytes were read, or '' for none. Null if they read the same under any.
alter table indexed add encoding text;

-- Earlier versions took records and rule files that were not UTF-8 for Windows-1252.
create function pg_temp.is_other_text(_data bytea) returns boolean language plpgsql as $$
begin
    perform convert_from(_data, 'UTF8');
    return false;
exception when character_not_in_repertoire then
    return position('\x00'::bytea in _data) = 0 and substring(_data for 2) not in ('\xfffe', '\xfeff');
end $$;

update workspace w set encoding = 'windows-1252', encoding_is_inherited = true
 where exists (
    select from entry e
      join version v on v.workspace = e.workspace and v.inode = e.inode and v.died is null,
           lateral (select string_agg(data, '' order by start) as data, bool_and(data is not null) as is_whole from extent x
                     where x.workspace = v.workspace and x.content = v.content and x.died is null) own
     where e.workspace = w.id and e.died is null
       and (convert_from(e.name, 'LATIN1') ~ '^(BASE\.yaml|POLICY\.md|SKILL\.md|ONTOLOGY\.yaml)$|\.(workflow|function)\.yaml$'
            or convert_from(e.name, 'LATIN1') ~* '\.md$' and exists (
                select from rule_file r where r.workspace = e.workspace and r.folder = e.parent and r.name = 'BASE.yaml'))
       and case when own.is_whole then pg_temp.is_other_text(own.data) else false end);

drop function pg_temp.is_other_text;

-- They guessed for search too, and kept UTF-16 from grep. What may have been read so is read again.
update indexed i set encoding = 'unknown'
 where inode is not null and (label is null or exists (
    select from passage where file = i.id and (octet_length(text) > length(text) or not i.is_text and text <> '')));
insert into unindexed (workspace, inode, commit)
select distinct workspace, inode, 0 from indexed where encoding is not null
on conflict do nothing;
update indexed i set digest = gen_random_uuid()
 where source is not null and exists (select from passage where file = i.id and octet_length(text) > length(text));
