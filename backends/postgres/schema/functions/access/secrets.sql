-- Keeping stored secrets under the current key. Clients encrypt and decrypt them, and Postgres knows only the key's id.

create function api_key_id(_secret bytea) returns json language plpgsql stable as $$
begin
    perform authenticate(_secret);
    return (select to_json(id) from current_key);
end $$;

-- Call it before locking or copying a row that holds a secret. A rotation then comes wholly before this transaction
-- or after it, and so leaves nothing under the old key.
create function require_current_key(_stored text default null) returns void language plpgsql as $$
declare
    current text := (select id from current_key for share);
begin
    if substring(_stored from '^age:([0-9a-f]{16}):') <> current then
        perform fail('ESTALE', 'The key was rotated meanwhile, so the secret was not stored. Try again.');
    end if;
end $$;
