-- oldest client: 15

-- An object that met a passing error was stored as if it had been read. With no digest of its own, it is read again.
update indexed set digest = '00000000-0000-0000-0000-000000000000' where source is not null and problem is not null;
