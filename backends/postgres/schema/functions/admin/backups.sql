-- What backup and restore need of Postgres.
--
-- A backup holds `migration` in share mode from before its snapshot until it has copied the last block. That keeps
-- every block of the snapshot in the store, and unlike a session's lock it works through a pooler.

-- If there is none, none begins before this transaction has ended.
create function is_backup_under_way() returns boolean language plpgsql as $$
begin
    lock table migration in row exclusive mode nowait;
    return false;
exception when lock_not_available then
    return true;
end $$;

-- Makes what a backup leaves out. Leases keep their rows, since history names them, but no secret opens them.
create function admin_finish_restore() returns void language plpgsql as $$
begin
    update lease set ended = coalesce(ended, now()), expires = least(expires, now()),
                     hash = sha256(uuid_send(gen_random_uuid()));
    update workspace set held_until = '-infinity';
    update search_index set followed = (select head from workspace where id = workspace), last_branch = 0, lease = null,
                            passages = 0, words = 0, problem = null;
    update source set indexed = null, index_problem = null;
    perform enqueue_all(workspace_caller(id)) from workspace;
    perform queue_step(s, s.state, s.due) from step s
      where state in ('queued', 'running', 'asleep') or state = 'asking' and due is not null;
end $$;
