"""Reading a small text file as any editor may have saved it."""


def decoded(raw: bytes, errors: str = "strict") -> str:
    return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors)
