-- Setting the workspace's encoding, for text that has no byte order mark and is not UTF-8, and indexing that text again.

-- Raising every view's number makes each client's next reply a reset, which brings the new setting.
create function api_set_encoding(_secret bytea, _name text) returns void language plpgsql as $$
declare
    c caller := authenticate_owner(_secret, 'set the encoding');
begin
    update workspace set encoding = _name where id = c.workspace;
    update agent set view_number = view_number + 1, view_since = c.head where workspace = c.workspace;
    perform locked_index(c);
    perform enqueue(c, array(select inode from indexed where workspace = c.workspace and encoding <> coalesce(_name, '')), 0);
    -- A source's object is read again when its digest differs.
    update indexed i set digest = gen_random_uuid()
     where workspace = c.workspace and source is not null
       and (problem is not null or exists (select from passage where file = i.id and octet_length(text) > length(text)));
    update search_index set asked = clock_timestamp() where workspace = c.workspace;
    perform pg_notify(c.channel, 'leases'), audit(c, 'setting', 'encoding ' || coalesce(_name, 'utf-8'));
end $$;
