-- oldest client: 6

-- Which of its own rules were added by a move: the glob's source in base64, to [the commit, the glob that it followed,
-- whether the view already had that rule where a later one overruled it].
alter table agent add moved_hides jsonb not null default '{}';
alter table rule_group add moved_hides jsonb not null default '{}';

-- False only if no agent or group has an anchored hide rule, which spares a rename a look at the views.
alter table workspace add has_anchored_hides boolean not null default false;
update workspace w set has_anchored_hides = true
 where exists (select from (select given from agent where workspace = w.id and removed is null
                            union all
                            select rules from rule_group where workspace = w.id) views (rules), unnest(rules) r
                where r.access = 0 and (r.glob).stems[1] = '^/$');
