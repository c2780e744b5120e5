-- Pure functions of modes, paths and globs. The root's path is empty; every other starts with a slash.

create function is_folder(_mode integer) returns boolean language sql immutable
    return _mode & 61440 = 16384;

create function is_file(_mode integer) returns boolean language sql immutable
    return _mode & 61440 = 32768;

create function is_within(_path bytea, _folder bytea) returns boolean language sql immutable
    return substring(_path || '/'::bytea for length(_folder) + 1) = _folder || '/'::bytea;

create function name_in(_path bytea) returns bytea language sql stable
    return convert_to(split_part(convert_from(_path, 'LATIN1'), '/', -1), 'LATIN1');

create function folder_of(_path bytea) returns bytea language sql stable
    return substring(_path for greatest(length(_path) - length(name_in(_path)) - 1, 0));

create function paths_in(_list jsonb) returns bytea[] language sql immutable
    return array(select decode(path, 'base64') from jsonb_array_elements_text(_list) path);

create function subject_of(_path bytea, _is_folder boolean) returns text language sql stable
    return convert_from(_path, 'LATIN1') || case when _is_folder then '/' else '' end;

create function glob_in(_item jsonb) returns glob language sql stable
    return row(bytes_of(_item, 'source'), bytes_of(_item, 'needle'), _item ->> 'pattern',
               array(select jsonb_array_elements_text(_item -> 'stems')))::glob;

-- The needle spares most regular expressions, of which Postgres keeps only 32 compiled.
create function matches(_glob glob, _path bytea, _subject text) returns boolean language sql stable
    return position((_glob).needle in _path) > 0 and _subject ~ (_glob).pattern;

create function is_editor_file(_path bytea) returns boolean language sql stable
    return convert_from(_path, 'LATIN1') ~ '(~|/\.[^/]+\.sw[a-px]x?|/4913|/#[^/]+#|/\.#[^/]+)$';

create function is_in_git(_path bytea) returns boolean language sql immutable
    return position('/.git/'::bytea in _path || '/'::bytea) > 0;

create function is_quiet(_path bytea) returns boolean language sql stable
    return is_in_git(_path) or is_editor_file(_path);
