-- oldest client: 5

-- The agent that resolved a conflict. Null while it is open, and for one that the first release resolved.
alter table conflict add resolved_by integer;
