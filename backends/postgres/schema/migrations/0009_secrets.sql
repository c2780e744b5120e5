-- oldest client: 9
--
-- Secrets are stored encrypted, under a key that Postgres never has. So SQL cannot convert them: the client does,
-- in this transaction. `stored_secrets.py` lists their columns.

-- The key under which new secrets are stored, by a digest of its public half. One row.
create table current_key (id text not null);
create unique index current_key_single on current_key ((true));

-- In base64, before it is encrypted. Null until a host is listed, or the owner asks for it.
alter table automation alter signing_key drop default, alter signing_key drop not null,
                       alter signing_key type text using encode(signing_key, 'base64');

-- A link's signature is random, and is checked against `digest`. Both are null for a public folder, and the
-- signature is if its maker's host had no key.
alter table share add signature text, add digest bytea;
update share s
   set signature = left(encode(sha256(share_key || sha256(share_key || convert_to(concat_ws(
           ' ', s.id, s.agent, s.document, extract(epoch from s.expires), replace(encode(s.path, 'base64'), E'\n', '')),
           'UTF8'))), 'hex'), 40)
  from workspace w where w.id = s.workspace and not s.is_public;
update share set digest = sha256(convert_to(signature, 'UTF8'));
alter table workspace drop share_key;

-- The planner's statistics hold samples of each column. Giving a column its type again discards them.
alter table installation alter mount_password type text;
alter table source alter secret type text;
alter table secret alter value type text;
alter table search_index alter settings type jsonb;
alter table vector_set alter model type jsonb;
